#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "base/strided.h"
#include "kv/layout.h"

// From logits to weights. A row is one query's, starts on a cache line, and has kPageTokens values
// unless a count is given.

namespace rotaq::detail {

inline constexpr float kHidden = -std::numeric_limits<float>::infinity();

// Fills each row with <its query, mean>, or with zeros if `mean` is null. The queries are padded
// with zeros to a multiple of 16.
void start_logits(Strided<const float> queries, size_t rows, const Bfloat* mean, size_t dim,
                  Strided<float> logits);

// Caps the logits unless `softcap` is zero, then hides those whose bit of visible[row] is clear.
void finish_logits(Strided<float> logits, size_t rows, float softcap, const uint64_t* visible);

// Multiplies each row by the tokens' scales. The second form notes each row's largest result.
void weigh(Strided<float> values, size_t rows, const float* scales);
void weigh(Strided<const float> values, size_t rows, const Bfloat* scales, Strided<float> out,
           float* peaks);

// Raises `peak` to the largest of `count` logits, a multiple of kPageTokens, replaces each logit x
// with e^(x - peak), and returns their sum.
float exponentiate(float* logits, size_t count, float& peak);

}  // namespace rotaq::detail
