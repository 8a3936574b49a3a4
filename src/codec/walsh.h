#pragma once

#include <cstddef>
#include <cstdint>

namespace rotaq::detail {

// The input of a transform is gathered in chunks of this many values.
inline constexpr size_t kChunk = 16;

// out = H (factors * x), where H is the Walsh-Hadamard matrix of `size`, a power of two, with
// entries +-1. Chunk c of x starts at in + sources[c]. Without `sources`, x is `in`, which may then
// be `out`. Butterflies run from the smallest distance up, so the result is the same on every
// instruction set.
void walsh_transform(const float* in, const uint32_t* sources, const float* factors, size_t size,
                     float* out);

}  // namespace rotaq::detail
