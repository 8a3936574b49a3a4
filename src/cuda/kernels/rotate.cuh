#pragma once

// Rotation::hadamard by one warp, in shared memory, with the CPU's result bit for bit.

#include "codec/walsh.h"
#include "cuda/kernels/warp.cuh"

namespace rotaq::detail::gpu {

// out = H x, where x[at + i] = load(at, i) and `size` is a power of two from 64 up. A lane reads
// and writes only the places that equal its number modulo 32, kRadix of them at a time.
template <int kRadix, class Load>
__device__ void walsh_transform(int size, const Load& load, float* out) {
  if constexpr (kRadix > 2) {
    if (size < kRadix * kLanes) return walsh_transform<kRadix / 2>(size, load, out);
  }
#pragma unroll 1
  for (int first = lane(); first < size; first += kRadix * kLanes) {
    float v[kRadix];
#pragma unroll
    for (int i = 0; i < kRadix; ++i) v[i] = load(first, i * kLanes);
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2) {
      const float sign = (lane() & distance) != 0 ? -1.0F : 1.0F;
#pragma unroll
      for (float& x : v) x = fmaf(x, sign, __shfl_xor_sync(kAllLanes, x, distance));
    }
#pragma unroll
    for (int distance = 1; distance < kRadix; distance *= 2) {
#pragma unroll
      for (int i = 0; i < kRadix; ++i) {
        if ((i & distance) != 0) continue;
        const float x = v[i];
        v[i] = x + v[i + distance];
        v[i + distance] = x - v[i + distance];
      }
    }
#pragma unroll
    for (int i = 0; i < kRadix; ++i) (out + first)[i * kLanes] = v[i];
  }
#pragma unroll 1
  for (int distance = kRadix * kLanes; distance < size; distance *= 2) {
#pragma unroll 2
    for (int pair = lane(); pair < size / 2; pair += kLanes) {
      float* at = out + 2 * pair - (pair & (distance - 1));
      const float x = at[0];
      at[0] = x + at[distance];
      at[distance] = x - at[distance];
    }
  }
}

// Where place i of a round's dealt vector comes from.
__device__ inline int source_of(const RotationPlan& plan, unsigned i) {
  constexpr unsigned kSize = kChunk;
  return i / kSize < plan.dim / kSize ? plan.sources[i / kSize] + i % kSize : i;
}

// `work` holds the vector, and has room for another after it. Returns where the result is. The
// caller needs no barrier before or after.
template <int kRadix>
__device__ float* rotate(const RotationPlan& plan, float* work) {
  float* from = work;
  float* to = work + plan.dim;
  const float* factors = plan.factors;
#pragma unroll 1
  for (int round = 0; round < plan.rounds; ++round) {
    __syncwarp();
#pragma unroll 1
    for (int first = 0; first < plan.dim; first += plan.block, factors += plan.block) {
      const bool whole = first + plan.block <= plan.dim;
      float* block = to + min(first, plan.dim - plan.block);
      if (!whole) {
#pragma unroll 1
        for (int i = first + lane(); i < plan.dim; i += kLanes) to[i] = from[source_of(plan, i)];
        __syncwarp();
      }
      const uint32_t* sources = plan.sources + first / kChunk;
      const auto load = [&](unsigned at, int i) {
        const float* dealt = from + at % kChunk;
        return (whole ? dealt[(sources + at / kChunk)[i / kChunk]] : (block + at)[i]) *
               (factors + at)[i];
      };
      walsh_transform<kRadix>(plan.block, load, block);
    }
    float* const spare = from;
    from = to;
    to = spare;
  }
  __syncwarp();
  return from;
}

// The inverse, with the same contract.
__device__ inline float* rotate_back(const RotationPlan& plan, float* work) {
  float* from = work;
  float* to = work + plan.dim;
  for (int round = plan.rounds; round-- > 0;) {
    for (int b = plan.blocks; b-- > 0;) {
      __syncwarp();
      float* block = from + min(b * plan.block, plan.dim - plan.block);
      const float* factors = plan.factors + (round * plan.blocks + b) * plan.block;
      const auto load = [&](int at, int i) { return block[at + i]; };
      walsh_transform<4>(plan.block, load, block);
      for (int i = lane(); i < plan.block; i += kLanes) block[i] *= factors[i];
    }
    __syncwarp();
    for (int i = lane(); i < plan.dim; i += kLanes) to[source_of(plan, i)] = from[i];
    float* const spare = from;
    from = to;
    to = spare;
  }
  __syncwarp();
  return from;
}

}  // namespace rotaq::detail::gpu
