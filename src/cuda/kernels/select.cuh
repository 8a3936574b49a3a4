#pragma once

// Keeps the best of many scored rows.

#include "cuda/kernels/warp.cuh"

namespace rotaq::detail::gpu {

// A score and a row, which compare as integers: the better is larger, and no two are equal.
using Candidate = unsigned long long;

__device__ inline Candidate to_candidate(float score, uint32_t row) {
  const uint32_t bits = __float_as_uint(score);
  return Candidate{(bits >> 31) != 0 ? ~bits : bits | 0x80000000} << 32 | ~row;
}

__device__ inline float score_of(Candidate candidate) {
  const auto bits = static_cast<uint32_t>(candidate >> 32);
  return __uint_as_float((bits >> 31) != 0 ? bits & 0x7FFFFFFF : ~bits);
}

__device__ inline uint32_t row_of(Candidate candidate) { return ~static_cast<uint32_t>(candidate); }

// A warp moves the best k of more than k candidates to the front, and returns their least score.
// It finds a bar between them and the others bit by bit, from the top.
__device__ inline float keep_best(Candidate* list, int count, int k) {
  Candidate bar = 0;
  for (Candidate bit = Candidate{1} << 63; bit != 0; bit >>= 1) {
    int above = 0;
#pragma unroll 4
    for (int i = lane(); i < count; i += kLanes) above += list[i] >= (bar | bit) ? 1 : 0;
    above = __reduce_add_sync(kAllLanes, above);
    if (above >= k) bar |= bit;
    if (above == k) break;
  }
  float least = INFINITY;
  for (int first = 0, kept = 0; first < count; first += kLanes) {
    const bool exists = first + lane() < count;
    const Candidate mine = exists ? list[first + lane()] : 0;
    const bool keep = exists && mine >= bar;
    const uint32_t keepers = __ballot_sync(kAllLanes, keep);
    __syncwarp();
    if (keep) {
      list[kept + __popc(keepers & ((1U << lane()) - 1))] = mine;
      least = fminf(least, score_of(mine));
    }
    kept += __popc(keepers);
  }
  __syncwarp();
  return -max_lanes(-least);
}

}  // namespace rotaq::detail::gpu
