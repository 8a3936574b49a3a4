#pragma once

#include <cstddef>
#include <cstdint>

#include "base/strided.h"

namespace rotaq::detail {

inline constexpr size_t kWordColumns = 64;

// out[r][c] += the sum over i < depth of weights[r][i] * words[i][c], for each r below `rows` and
// each c below kWordColumns. The rows of `out` start on a cache line. Multiplications are fused
// where the processor can, so the last bits differ among instruction sets.
void multiply_words(Strided<const float> weights, size_t rows, Strided<const int16_t> words,
                    size_t depth, Strided<float> out);

}  // namespace rotaq::detail
