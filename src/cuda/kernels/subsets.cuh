#pragma once

#include "codec/trellis.h"
#include "cuda/kernels/warp.cuh"

namespace rotaq::detail::gpu {

// The trellis's subsets of 32 coordinates, a bit of each in each word.
struct Subsets {
  uint32_t high = 0;
  uint32_t low = 0;

  // path(k) holds the path bits of k coordinates before.
  template <class Path>
  __device__ static Subsets from(const Path& path) {
    Subsets subsets;
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      if ((kSubsetHighMask >> k) & 1) subsets.high ^= path(k);
      if ((kSubsetLowMask >> k) & 1) subsets.low ^= path(k);
    }
    return subsets;
  }

  // For a word of consecutive coordinates, and the word before it.
  __device__ static Subsets along(uint32_t path, uint32_t before) {
    return from([&](int k) { return __funnelshift_l(before, path, k); });
  }
};

}  // namespace rotaq::detail::gpu
