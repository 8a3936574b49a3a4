#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/memory.h"
#include "base/strided.h"
#include "kv/layout.h"
#include "simd/byte_matrix.h"

namespace rotaq::detail {

enum class Rounding : uint8_t {
  nearest,
  // Rounds up at a threshold that differs from place to place. Of many values that are each under
  // half a step, the right share then round up, and their sum survives. For 64 values, none below
  // 0.
  dithered,
  // A second digit holds what the first left over.
  fine,
};

// Rows of floats as rows of signed bytes, the digits, to multiply panels of level bytes by.
class Digits {
 public:
  // What one digit stands for: its bytes times `gain` belong to row `row`.
  struct Term {
    size_t row;
    float gain;
  };

  // Makes room for `rows` rows of `depth` values, a multiple of 16, and forgets all earlier ones.
  void reset(size_t rows, size_t depth);
  // `peak` is the largest magnitude among the values.
  void add(size_t row, const float* values, float peak, Rounding rounding);
  [[nodiscard]] bool empty() const { return count_ == 0; }

  // out[row][r] += gain * scales[r] * <row, the odd integers that panel row r's bytes stand for>,
  // for each r below 64. Null scales are ones. The rows of `out` start on a cache line.
  void add_products(const uint8_t* panel, float gain, const Bfloat* scales, Strided<float> out);

 private:
  size_t depth_ = 0;
  size_t count_ = 0;
  Buffer<int8_t> bytes_;
  Buffer<ByteWeights> weights_;
  Buffer<Term> terms_;
  Buffer<int32_t> products_;
};

}  // namespace rotaq::detail
