#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/memory.h"
#include "codec/codec.h"
#include "codec/run.h"

namespace rotaq::detail {

inline constexpr size_t kBlockRows = 64;

// What a row stores beside its planes. With the centre's entry t in a query's table, the row's
// score is the sum of scales[s] * dots[s], plus term * t, or for L2 plus term + t.
struct RowFactors {
  std::array<float, kMaxScales> scales{};
  float term = 0;
  uint16_t centre = 0;
};

// Where each thing lies in a block of 64 rows:
//
//   float    scales[scale_count][64]
//   float    terms[64]
//   uint16_t centres[64]
//   uint8_t  slices[slice_count][64][16]    the first planes' first units, in slot order
//   uint8_t  rest[64][rest_bytes]           the other bytes of each row's planes
//
// A search streams the start of each block, and reads `rest` only for the rows that survive.
class BlockLayout {
 public:
  // The sums of more slices would overflow the sign scan's 16 bits.
  static constexpr size_t kMaxSlices = 64;

  explicit BlockLayout(const Codec& codec)
      : scale_count_(codec.scale_count()),
        slice_count_(signs_predict_scores(codec.options())
                         ? std::min(codec.runs().front().count / kUnit, kMaxSlices)
                         : 0),
        rest_bytes_(codec.plane_bytes() - slice_count_ * kUnitBytes) {}

  [[nodiscard]] size_t scale_count() const { return scale_count_; }
  [[nodiscard]] size_t slice_count() const { return slice_count_; }
  [[nodiscard]] size_t rest_bytes() const { return rest_bytes_; }

  [[nodiscard]] size_t slices_at() const {
    return kBlockRows * ((scale_count_ + 1) * sizeof(float) + sizeof(uint16_t));
  }
  [[nodiscard]] size_t rest_at() const { return slices_at() + slice_count_ * kSliceStride; }
  [[nodiscard]] size_t block_bytes() const { return rest_at() + kBlockRows * rest_bytes_; }
  [[nodiscard]] size_t bytes_for(size_t rows) const {
    return ceil_div(rows, kBlockRows) * block_bytes();
  }

  [[nodiscard]] static const float* scales(const uint8_t* block, size_t scale) {
    return reinterpret_cast<const float*>(block) + scale * kBlockRows;
  }
  [[nodiscard]] const float* terms(const uint8_t* block) const {
    return scales(block, scale_count_);
  }
  [[nodiscard]] const uint16_t* centres(const uint8_t* block) const {
    return reinterpret_cast<const uint16_t*>(scales(block, scale_count_ + 1));
  }

  // The place of a block's row within a slice. With this order, transposing a slice and widening
  // its sums leaves the rows in their natural order, whatever the vector width. Each 16 rows stay
  // together, so a search can skip those that it does not want.
  [[nodiscard]] static constexpr size_t slot(size_t row) {
    return row / 16 * 16 + row % 4 * 4 + row / 4 % 4;
  }

  // In these, `blocks` is a segment's first block and `row` counts from there.
  [[nodiscard]] const uint8_t* block(const uint8_t* blocks, size_t row) const {
    return blocks + row / kBlockRows * block_bytes();
  }
  [[nodiscard]] CodeRef code(const uint8_t* blocks, size_t row) const {
    const uint8_t* start = block(blocks, row);
    const size_t r = row % kBlockRows;
    return {start + slices_at() + slot(r) * kUnitBytes,
            start + rest_at() + r * rest_bytes_ - slice_count_ * kUnitBytes};
  }
  [[nodiscard]] uint16_t centre(const uint8_t* blocks, size_t row) const {
    return centres(block(blocks, row))[row % kBlockRows];
  }
  [[nodiscard]] RowFactors factors(const uint8_t* blocks, size_t row) const {
    const uint8_t* start = block(blocks, row);
    const size_t r = row % kBlockRows;
    RowFactors factors{{}, terms(start)[r], centres(start)[r]};
    for (size_t s = 0; s < scale_count_; ++s) factors.scales[s] = scales(start, s)[r];
    return factors;
  }

  void prefetch_factors(const uint8_t* blocks, size_t row) const {
    const uint8_t* start = block(blocks, row);
    for (size_t s = 0; s <= scale_count_; ++s) prefetch(scales(start, s) + row % kBlockRows);
    prefetch(centres(start) + row % kBlockRows);
  }
  void prefetch_code(const uint8_t* blocks, size_t row) const {
    const CodeRef ref = code(blocks, row);
    for (size_t u = 0; u < slice_count_; ++u) prefetch(ref.slices + u * kSliceStride);
    prefetch(ref.rest + slice_count_ * kUnitBytes, rest_bytes_ + kCacheLine - 1);
  }

  void set_factors(uint8_t* blocks, size_t row, const RowFactors& factors) const {
    uint8_t* start = blocks + row / kBlockRows * block_bytes();
    auto* floats = reinterpret_cast<float*>(start) + row % kBlockRows;
    for (size_t s = 0; s < scale_count_; ++s) floats[s * kBlockRows] = factors.scales[s];
    floats[scale_count_ * kBlockRows] = factors.term;
    const_cast<uint16_t*>(centres(start))[row % kBlockRows] = factors.centre;
  }
  // Copies planes that lie in another block, or with `from.slices` null, in one piece.
  void set_code(uint8_t* blocks, size_t row, CodeRef from) const {
    const CodeRef to = code(blocks, row);
    for (size_t u = 0; u < slice_count_; ++u) {
      std::memcpy(
          const_cast<uint8_t*>(to.slices) + u * kSliceStride,
          from.slices != nullptr ? from.slices + u * kSliceStride : from.rest + u * kUnitBytes,
          kUnitBytes);
    }
    const size_t sliced = slice_count_ * kUnitBytes;
    std::memcpy(const_cast<uint8_t*>(to.rest) + sliced, from.rest + sliced, rest_bytes_);
  }
  void copy_row(const uint8_t* from, size_t from_row, uint8_t* to, size_t to_row) const {
    set_code(to, to_row, code(from, from_row));
    set_factors(to, to_row, factors(from, from_row));
  }

 private:
  // Some signs stand for the whole row only if the rotation has mixed all its coordinates well,
  // and if one scale applies.
  static bool signs_predict_scores(const CodecOptions& options) {
    return (options.rotation == Rotation::hadamard || options.rotation == Rotation::dense) &&
           options.method != Method::prod && options.outliers.empty();
  }

  size_t scale_count_;
  size_t slice_count_;
  size_t rest_bytes_;
};

}  // namespace rotaq::detail
