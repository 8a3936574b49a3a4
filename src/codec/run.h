#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/memory.h"
#include "codec/codebook.h"

namespace rotaq::detail {

// Kernels read a plane 128 coordinates, one unit, at a time.
inline constexpr size_t kUnit = 128;
inline constexpr size_t kUnitBytes = kUnit / 8;

// Consecutive rotated coordinates that are stored in one format. A run is `width` planes of
// `plane_bytes()` each, and coordinate j is bit j % 8 of byte j / 8 in every plane. The planes are
// the bits of the level's number from the top, so the first is its sign (1 is positive). For the
// trellis they are the bits of number / 4, and then the path.
struct Run {
  std::shared_ptr<const Codebook> codebook;
  size_t first = 0;   // Its first coordinate.
  size_t count = 0;   // Its coordinates.
  size_t offset = 0;  // Its first byte in the code.
  size_t scale = 0;   // Which of the code's scales multiplies its levels.

  [[nodiscard]] Format format() const { return codebook->format; }
  [[nodiscard]] size_t plane_bytes() const { return ceil_div(count, 8); }
  [[nodiscard]] size_t bytes() const { return plane_bytes() * format().width; }
  [[nodiscard]] size_t units() const { return ceil_div(count, kUnit); }
};

// The distance between one row's slices: a slice of 64 rows is contiguous.
inline constexpr size_t kSliceStride = 64 * kUnitBytes;

// Where one code lies. An index keeps the first units of the first plane, its slices, apart from
// the rest, so that a search can stream signs alone. Slice u is at slices + u * kSliceStride, and
// every later byte b of the code at rest[b].
struct CodeRef {
  const uint8_t* slices;
  const uint8_t* rest;
};

// Codes to read. Kernels load whole units, so kUnitBytes past a code's end must be readable.
struct CodeRefs {
  std::span<const CodeRef> rows;
  size_t slices = 0;
  // If the rows lie in order: as much memory as they take, further on, which is to be read next.
  std::span<const uint8_t> upcoming = {};
};

}  // namespace rotaq::detail
