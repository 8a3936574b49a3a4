#pragma once

#include <cstddef>
#include <cstdint>

// Products of 8-bit matrices, exact and so the same on every instruction set.

namespace rotaq::detail {

// A panel holds 64 rows of unsigned bytes. Byte i of row r sits at (i / 4) * 256 + r * 4 + i % 4,
// so that one 32-bit lane holds one row and a dot product needs no horizontal sum.
inline constexpr size_t kPanelRows = 64;

constexpr size_t panel_offset(size_t row, size_t i) {
  return i / 4 * (kPanelRows * 4) + row * 4 + i % 4;
}

// The largest |weight|: AVX2 adds two products in a saturating 16-bit lane.
inline constexpr int kMaxWeight = 64;

// A vector to multiply panels by, and the sum of its values.
struct ByteWeights {
  const int8_t* values;
  int32_t sum;
};

int32_t sum_bytes(const int8_t* values, size_t count);
// No |value| may pass kMaxWeight, and `count` is a multiple of 64.
int32_t sum_squares(const int8_t* values, size_t count);

// out[w * 64 + r] = the sum over i < depth of (byte i of row r - 128) * weights[w].values[i].
// `depth` is a multiple of 4; `panel` and `out` start on a cache line.
void multiply_panel(const uint8_t* panel, size_t depth, const ByteWeights* weights, size_t count,
                    int32_t* out);

}  // namespace rotaq::detail
