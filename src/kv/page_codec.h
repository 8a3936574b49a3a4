#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "codec/codec.h"
#include "kv/layout.h"

namespace rotaq::detail {

enum class Side : uint8_t { keys, values };

inline PlaneLayout layout_of(const Run& run) {
  return {static_cast<size_t>(run.format().width), run.count};
}

// From this width up, one byte is too coarse for a level, a query or a weight, and they take two.
inline constexpr int kFineWidth = 6;

// The runs that one scale multiplies. Attention sets their levels side by side as the columns of
// one matrix of bytes, each run padded to whole words. Only `Method::prod` has a second part.
struct PagePart {
  std::span<const Run> runs;
  size_t first = 0;    // Its first column among those of all parts, a multiple of 64.
  size_t columns = 0;  // A multiple of 32.
  bool fine = false;
};

// The codec for the keys or the values of one head of a page: scales, then planes. Immutable.
class PageCodec {
 public:
  PageCodec(Side side, size_t dim, const CodecOptions& options);
  PageCodec(const PageCodec&) = delete;
  PageCodec& operator=(const PageCodec&) = delete;
  ~PageCodec() = default;

  [[nodiscard]] const Codec& codec() const { return codec_; }
  [[nodiscard]] size_t dim() const { return codec_.dim(); }
  [[nodiscard]] std::span<const PagePart> parts() const { return parts_; }
  [[nodiscard]] size_t columns() const {
    return parts_.back().first + round_up(parts_.back().columns, kPanelRows);
  }
  // The bytes of one head of a page, and the memory of the codec itself.
  [[nodiscard]] size_t page_bytes() const {
    return planes_at() + codec_.plane_bytes() * kPageTokens;
  }
  [[nodiscard]] size_t bytes() const { return codec_.bytes(); }

  static const Bfloat* scales(const uint8_t* page, size_t part) {
    return reinterpret_cast<const Bfloat*>(page) + part * kPageTokens;
  }
  [[nodiscard]] size_t planes_at(size_t run_offset = 0) const {
    return (parts_.size() * sizeof(Bfloat) + run_offset) * kPageTokens;
  }

  // Both work on all kPageTokens rows.
  void encode(Strided<const float> rows, uint8_t* page) const;
  void decode(const uint8_t* page, Strided<float> rows) const;

  // The columns whose products with a key's levels, times its scales, give <query, key>.
  void to_columns(const float* query, float* columns) const;
  // The vector that a sum of values' levels, times their scales, stands for.
  void from_columns(const float* columns, float* value) const;

 private:
  Side side_;
  Codec codec_;
  std::vector<PagePart> parts_;
};

}  // namespace rotaq::detail
