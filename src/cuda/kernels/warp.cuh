#pragma once

// What the lanes of a warp do together. All 32 must make each of these calls.

#include <cmath>
#include <cstdint>

#include "cuda/kernels/hardware.cuh"
#include "cuda/kernels/plan.h"
#include "cuda/runtime.h"

namespace rotaq::detail::gpu {

template <class Arguments>
void Queue::launch(void (*kernel)(Arguments), Grid grid, const Arguments& arguments) const {
  if (grid.blocks == 0) return;
  allow_shared_memory(reinterpret_cast<const void*>(kernel), device, grid.shared_bytes);
  void* pointers[] = {const_cast<Arguments*>(&arguments)};
  check_status(cudaLaunchKernel(kernel, dim3(grid.blocks), dim3(grid.threads), pointers,
                                grid.shared_bytes, stream),
               "cudaLaunchKernel");
}

inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

__device__ inline int lane() { return threadIdx.x % kLanes; }
__device__ inline int warp() { return threadIdx.x / kLanes; }
__device__ inline int warps() { return blockDim.x / kLanes; }
__device__ inline size_t warp_in_grid() { return size_t{blockIdx.x} * warps() + warp(); }
// A lane's place in the tensor cores' operands: g and t of hardware.cuh.
__device__ inline int quad() { return lane() / 4; }
__device__ inline int in_quad() { return lane() % 4; }

// Combines the values of the lanes whose numbers differ only in the bits from kHigh down to kLow.
template <int kHigh = 16, int kLow = 1, class T, class Combine>
__device__ T fold(T value, const Combine& combine) {
#pragma unroll
  for (int bit = kHigh; bit >= kLow; bit /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, bit));
  }
  return value;
}

template <int kHigh = 16, int kLow = 1, class T>
__device__ T sum_lanes(T value) {
  return fold<kHigh, kLow>(value, [](T a, T b) { return a + b; });
}

template <int kHigh = 16, int kLow = 1>
__device__ float max_lanes(float value) {
  return fold<kHigh, kLow>(value, [](float a, float b) { return fmaxf(a, b); });
}

// The larger magnitude, or NaN if either is.
__device__ inline float larger(float a, float b) {
  return __uint_as_float(max(__float_as_uint(a) & 0x7FFFFFFF, __float_as_uint(b) & 0x7FFFFFFF));
}

// The largest magnitude of term(0) to term(count - 1), or NaN if one is.
template <class Term>
__device__ float largest_of(int count, const Term& term) {
  float largest = 0;
#pragma unroll 2
  for (int i = lane(); i < count; i += kLanes) largest = larger(largest, term(i));
  return __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(largest)));
}

// The sum of term(0) to term(count - 1), in the order of simd/floats.cc: term i goes to partial
// sum i % 64, and those are folded in halves.
template <class Term>
__device__ float ordered_sum(int count, const Term& term) {
  float low = 0;
  float high = 0;
#pragma unroll 4
  for (int i = lane(); i < count; i += 2 * kLanes) {
    low += term(i);
    if (i + kLanes < count) high += term(i + kLanes);
  }
  return sum_lanes(low + high);
}

// The same, bit for bit, as simd/floats.h's.
__device__ inline double norm(const float* values, int count) {
  const float fast = ordered_sum(count, [&](int i) { return values[i] * values[i]; });
  if (fast > 1e-28F && fast < 1e38F) return sqrt(static_cast<double>(fast));
  double sum = 0;
#pragma unroll 1
  for (int i = 0; i < count; ++i) sum += static_cast<double>(values[i]) * values[i];
  return sqrt(sum);
}

// Bit b of lane l's word becomes bit l of lane b's.
__device__ inline uint32_t transpose_bits(uint32_t word) {
#pragma unroll
  for (uint32_t distance = 16, low = 0xFFFF; distance > 0; distance /= 2, low ^= low << distance) {
    const uint32_t other = __shfl_xor_sync(kAllLanes, word, distance);
    const bool upper = (lane() & distance) != 0;
    word = select_bits(upper ? ~low : low, word,
                       __funnelshift_l(other, other, upper ? 32 - distance : distance));
  }
  return word;
}

__device__ inline void prefetch_bytes(const void* data, size_t bytes) {
#pragma unroll 1
  for (size_t at = lane() * 128; at < bytes; at += kLanes * 128) {
    prefetch_line(static_cast<const char*>(data) + at);
  }
}

}  // namespace rotaq::detail::gpu
