#pragma once

#include <ggml.h>

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <unordered_set>
#include <vector>

#include "kv/cell_cache.h"
#include "tensors.h"

namespace rotaq::llama {

using detail::Side;

// What stands behind one layer's key tensor and value tensor: a CellCache for each stream. A row
// is a cell of a stream, as those tensors number them.
class Layer {
 public:
  // Throws the reason if it cannot serve the node.
  static void check(const AttentionNode& node);
  Layer(const AttentionNode& node, KVOptions options);

  [[nodiscard]] const detail::PageFormat& format() const { return streams_.front().format(); }
  [[nodiscard]] size_t row_bytes(Side side) const { return width(side) * sizeof(ggml_fp16_t); }
  [[nodiscard]] size_t stream_rows() const { return cells_; }
  [[nodiscard]] size_t bytes(std::unordered_set<const void*>& counted) const;

  // The nodes of a graph. New rows wait for the attention that follows, whose mask says which
  // sequences they belong to.
  void set_rows(Side side, const ggml_tensor& node);
  void attend(const AttentionNode& node, std::span<const detail::CellSet> seen);
  void shift(const ggml_tensor& node);

  // Rows of float16. llama.cpp restores all keys before any value, and so these wait too.
  void get(Side side, size_t first, size_t count, uint16_t* rows);
  void set(Side side, size_t first, size_t count, const void* rows);
  // The number of waiting rows, if they all have both sides.
  [[nodiscard]] size_t complete_rows() const;
  // Stores the waiting rows. One that lacks a side leaves its cell empty.
  void flush();

  void erase(size_t first, size_t count);
  void copy_stream(size_t from, size_t to);
  void clear();

 private:
  struct Waiting {
    std::vector<size_t> rows;
    Scalar type = Scalar::float16;
    std::vector<uint8_t> bytes;
  };

  [[nodiscard]] size_t dim(Side side) const {
    return (side == Side::keys ? format().keys : format().values).dim();
  }
  [[nodiscard]] size_t width(Side side) const { return format().heads * dim(side); }
  Waiting& waiting(Side side) { return waiting_[static_cast<size_t>(side)]; }
  [[nodiscard]] detail::Input input(Side side, const Waiting& from, size_t first,
                                    size_t count) const;
  // Calls body(stream, cells, first) for each run of `rows`, from index `first`, in one stream.
  template <class Body>
  void each_stream(std::span<const size_t> rows, const Body& body);

  size_t cells_;
  std::vector<detail::CellCache> streams_;
  std::array<Waiting, 2> waiting_;
};

}  // namespace rotaq::llama
