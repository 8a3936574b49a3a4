#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <unordered_set>
#include <vector>

#include "kv/lane.h"

namespace rotaq::detail {

// Queries, with the cells that each of them sees.
struct CellQueries {
  Input queries;
  std::span<const CellSet> seen;
  AttentionOptions options;  // Only the scale, the soft cap and the sinks are read.
  float* out;                // By token, query head and channel.
};

// One layer's cache for a host that numbers the places of its tokens, as llama.cpp does. The host
// writes any cell at any time, and says only through masks which cells belong together. It never
// says that a cell is free: a token stays until its cell is written again.
//
// Tokens go to pages in the order of their sequence, whatever their cells. A new token continues
// the lanes whose last token it sees. Copies share pages. Not thread-safe.
class CellCache {
 public:
  // The format must centre and balance its keys.
  explicit CellCache(std::shared_ptr<const PageFormat> format) : format_(std::move(format)) {}

  [[nodiscard]] const PageFormat& format() const { return *format_; }
  // The number of cells that hold a token.
  [[nodiscard]] size_t size() const;
  // The memory that it holds, but for the shared objects in `counted`, to which it adds its own.
  [[nodiscard]] size_t bytes(std::unordered_set<const void*>& counted) const;

  // Stores each query's token in its cell, and attends while those are exact. No cell may come
  // twice. If it throws, the cells hold nothing.
  void extend(std::span<const Cell> cells, const Input& keys, const Input& values,
              const CellQueries& queries);
  // Throws if a query sees a cell that holds nothing.
  void attend(const CellQueries& queries) const;
  void erase(const CellSet& cells);
  void clear() { *this = CellCache(format_); }

  // Moves each cell's token by distances[cell] positions. turn_for(total) is asked once for each
  // total distance from where a token was stored.
  void move(std::span<const int32_t> distances, const std::function<Turn(int64_t)>& turn_for);

  // Rows of float16 by cell, head and channel, in which a cell that holds nothing is zeros.
  void read(Side side, Cell first, size_t count, uint16_t* rows) const;
  // Stores tokens that come without queries, as one sequence. Rows from `read` get their old codes
  // back, if all of a page's come in order. If it throws, the cells hold nothing.
  void write(std::span<const Cell> cells, const Input& keys, const Input& values);

 private:
  template <class Self, class Body>
  static void each_list(Self& self, const Body& body) {
    body(self.archive_.blocks);
    for (auto& lane : self.lanes_) body(lane.blocks());
  }

  // Erases the cells, and lets `fill` store their tokens.
  void replace(std::span<const Cell> cells, const Input& keys, const Input& values,
               const std::function<void()>& fill);
  Lane& lane_for(const CellSet& seen);
  void attend_run(const CellQueries& queries, size_t first, size_t count) const;
  void settle();

  std::shared_ptr<const PageFormat> format_;
  Archive archive_;
  std::vector<Lane> lanes_;  // None is empty. The one that grew last is last.
};

}  // namespace rotaq::detail
