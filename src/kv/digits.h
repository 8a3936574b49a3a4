#pragma once

#include <cstddef>
#include <cstdint>

#include "base/memory.h"
#include "base/strided.h"
#include "kv/layout.h"
#include "kv/products.h"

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

// Rows of floats as rows of signed bytes, the digits, to multiply level bytes by.
class Digits {
 public:
  // What one digit stands for: its bytes, which add up to `sum`, times `gain` belong to row `row`.
  struct Term {
    size_t row;
    float gain;
    int32_t sum;
  };

  // Makes room for `rows` rows of `depth` values, a multiple of 16, and forgets all earlier ones.
  void reset(size_t rows, size_t depth);
  // `peak` is the largest magnitude among the values.
  void add(size_t row, const float* values, float peak, Rounding rounding);
  [[nodiscard]] bool empty() const { return count_ == 0; }

  // Where to put the products of these digits with `blocks` of 64 rows of levels.
  Products products(size_t blocks);
  // out[row][r] += scales[r] * <row, row r of the block's levels>, for each r below 64, where a
  // level is the odd integer that its first byte stands for. `fine` adds the second bytes' share.
  // Null scales are ones. The rows of `out` start on a cache line.
  void add_products(const Products& products, size_t block, bool fine, const Bfloat* scales,
                    Strided<float> out) const;

 private:
  size_t depth_ = 0;
  size_t count_ = 0;
  Buffer<int8_t> bytes_;
  Buffer<Term> terms_;
  Buffer<int32_t> sums_;
};

}  // namespace rotaq::detail
