#pragma once

// Codec::encode for 32 rotated rows, by one warp, with the CPU's result bit for bit. For the
// trellis's search each lane takes a row; then all lanes go through one row after another.

#include "codec/codec.h"
#include "cuda/kernels/subsets.cuh"

namespace rotaq::detail::gpu {

// A warp's rows and scratch, in global or shared memory.
struct Workspace {
  static constexpr int stride_for(int dim) { return (dim + 7) / 8 * 8 + 4; }
  static constexpr size_t bytes_for(int dim) {
    return kLanes * (stride_for(dim) * sizeof(float) + round_up(dim, 128) * 9 / 8);
  }

  __device__ Workspace(uint8_t* memory, int dim)
      : stride(stride_for(dim)),
        rows(reinterpret_cast<float*>(memory)),
        choices(reinterpret_cast<uint2*>(rows + kLanes * stride)),
        paths(reinterpret_cast<uint32_t*>(choices + round_up(dim, 128) / 8 * kLanes)) {}

  __device__ float* row(int r) const { return rows + r * stride; }

  int stride;  // An odd number of float4, so that the lanes' rows start in different banks.
  float* rows;
  uint2* choices;   // By eight coordinates, then row: a byte each, with a bit for each state.
  uint32_t* paths;  // By 32 coordinates, then row.
};

__device__ inline int to_fixed_point(const RunPlan& run, float value, float gain) {
  return __float2int_rd(fminf(fmaxf(value * gain, -run.fixed_point_limit), run.fixed_point_limit));
}

__device__ inline int rank_of(const RunPlan& run, int x) {
  const Bucket bucket = run.buckets[static_cast<unsigned>(x + 32768) >> run.bucket_shift];
  return bucket.rank + (x >= bucket.step ? 1 : 0);
}

// One step of Viterbi's search. Bit s of the result says which predecessor state s chose. Metrics
// that cannot saturate need not be kept near zero, since here they have 32 bits.
template <bool kSaturates>
__device__ uint32_t advance(const RunPlan& run, int x, int (&metrics)[kTrellisStates]) {
  const auto limited = [](int sum) { return kSaturates ? max(min(sum, 32767), -32768) : sum; };
  const Nearest nearest = run.nearest[rank_of(run, x)];
  int costs[4];
#pragma unroll
  for (int s = 0; s < 4; ++s) {
    costs[s] =
        limited(branch_cost(x - nearest.of_subset[s], run.width) - (kSaturates ? metrics[0] : 0));
  }
  int next[kTrellisStates];
  uint32_t choices = 0;
#pragma unroll
  for (int state = kTrellisStates - 1; state >= 0; --state) {
    const int other = state + kTrellisStates;
    const int via_0 = limited(metrics[state / 2] + costs[trellis_subset(state)]);
    const int via_1 = limited(metrics[other / 2] + costs[trellis_subset(other)]);
    next[state] = min(via_0, via_1);
    choices = __funnelshift_l(via_1 - via_0, choices, 1);
  }
#pragma unroll
  for (unsigned state = 0; state < kTrellisStates; ++state) metrics[state] = next[state];
  return choices;
}

// Fills in the choices of this lane's row, and returns the best last state.
template <bool kSaturates>
__device__ uint32_t search_forward(const RunPlan& run, const Workspace& work, float gain) {
  int metrics[kTrellisStates];
#pragma unroll
  for (unsigned state = 0; state < kTrellisStates; ++state) metrics[state] = state == 0 ? 0 : 32767;
  const float* row = work.row(lane()) + run.first;
  const auto* fours = reinterpret_cast<const float4*>(row);
  const int eights = run.count / 8;
  float4 low = fours[0];
  float4 high = fours[1];
#pragma unroll 1
  for (int e = 0; e < eights; ++e) {
    const float values[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    low = fours[2 * min(e + 1, eights - 1)];
    high = fours[2 * min(e + 1, eights - 1) + 1];
    uint32_t bytes[2] = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      bytes[i / 4] += advance<kSaturates>(run, to_fixed_point(run, values[i], gain), metrics)
                      << (8 * (i % 4));
    }
    work.choices[e * kLanes + lane()] = {bytes[0], bytes[1]};
  }
  uint64_t tail = 0;
#pragma unroll 1
  for (int i = 0; i < run.count % 8; ++i) {
    const int x = to_fixed_point(run, row[8 * eights + i], gain);
    tail |= uint64_t{advance<kSaturates>(run, x, metrics)} << (8 * i);
  }
  if (run.count % 8 != 0) {
    work.choices[eights * kLanes + lane()] = {static_cast<uint32_t>(tail),
                                              static_cast<uint32_t>(tail >> 32)};
  }

  uint32_t best = 0;
#pragma unroll
  for (unsigned state = 1; state < kTrellisStates; ++state) {
    if (metrics[state] < metrics[0]) best = state;
    metrics[0] = min(metrics[0], metrics[state]);
  }
  return best;
}

// Follows this lane's choices back from `state`, and writes its path.
__device__ inline void trace_back(const RunPlan& run, const Workspace& work, uint32_t state) {
#pragma unroll 1
  for (int word = run.words(); word-- > 0;) {
    const int count = run.count - 32 * word;
    uint32_t bytes[8];
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      const uint2 pair = 8 * e < count ? work.choices[(4 * word + e) * kLanes + lane()] : uint2{};
      bytes[2 * e] = pair.x;
      bytes[2 * e + 1] = pair.y;
    }
    uint32_t path = 0;
#pragma unroll
    for (int i = 31; i >= 0; --i) {
      if (i >= count) continue;
      path |= (state & 1) << i;
      state = (state | ((bytes[i / 4] >> (8 * (i % 4) + state)) & 1) * kTrellisStates) / 2;
    }
    work.paths[word * kLanes + lane()] = path;
  }
}

// What one lane has for the coordinate `j` of a run; j may lie past its end, with a zero symbol.
struct Coordinate {
  int j;
  uint32_t symbol;  // A bit of each plane, the first plane's on top.
  int integer;      // See Codebook.
};

// Calls emit(coordinate) for 32 coordinates at a time, and returns <row, integers>.
template <class Emit>
__device__ float choose_levels(const RunPlan& run, bool trellis, const Workspace& work, int r,
                               float gain, const Emit& emit) {
  const float* row = work.row(r) + run.first;
  float sums[2] = {};
  uint32_t before = 0;
  for (int first = 0; first < run.count; first += 2 * kLanes) {
    float values[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int j = first + half * kLanes + lane();
      values[half] = j < run.count ? row[j] : 0;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (first + half * kLanes >= run.count) break;
      const int j = first + half * kLanes + lane();
      uint32_t number = rank_of(run, to_fixed_point(run, values[half], gain));
      uint32_t symbol = number;
      if (trellis) {
        const uint32_t path = work.paths[first + half * kLanes + r];
        const Subsets subsets = Subsets::along(path, before);
        number += (2 * (subsets.high >> lane()) + ((subsets.low >> lane()) & 1) - number) % 4;
        symbol = number / 4 * 2 + ((path >> lane()) & 1);
        before = path;
      }
      const int integer = run.integers[number];
      sums[half] += values[half] * static_cast<float>(integer);
      emit(Coordinate{j, j < run.count ? symbol : 0, integer});
    }
  }
  return sum_lanes(sums[0] + sums[1]);
}

// Quantizes the first `count` rows. Lane r passes row r's length, and gets its scale. All lanes
// call emit(run, r, coordinate), after which that coordinate of the row is not read again.
template <class Emit>
__device__ float quantize(const CodecPlan& plan, const Workspace& work, int count, double length,
                          const Emit& emit) {
  const double root = sqrt(static_cast<double>(plan.dim()));
  if (length < kMinNorm) length = 0;
  const float gain = (length == 0 ? 0 : static_cast<float>(root / length)) * kFixedPointOne;
  double overlap = 0;
#pragma unroll 1
  for (int index = 0; index < plan.run_count; ++index) {
    const RunPlan& run = plan.runs[index];
    __syncwarp();
    if (plan.trellis && lane() < count) {
      trace_back(run, work,
                 run.saturates ? search_forward<true>(run, work, gain)
                               : search_forward<false>(run, work, gain));
    }
    __syncwarp();
#pragma unroll 1
    for (int r = 0; r < count; ++r) {
      const float dot = choose_levels(run, plan.trellis, work, r, __shfl_sync(kAllLanes, gain, r),
                                      [&](const Coordinate& made) { emit(run, r, made); });
      if (lane() == r) overlap += double{run.step} * dot;
    }
  }
  __syncwarp();
  if (!plan.unbiased) overlap = length * root;
  if (!(length < INFINITY)) return __uint_as_float(0x7FC00000);  // A NaN that Bfloat keeps.
  return static_cast<float>(overlap > 0 ? length * length / overlap : 0);
}

// Turns a warp's symbols into bytes of planes. Lane 4p + b gets byte b of plane p.
__device__ inline uint8_t plane_byte(uint32_t symbol, int width) {
  uint32_t mine = 0;
#pragma unroll
  for (int bit = 0; bit < 8; ++bit) {
    if (bit >= width) break;
    const uint32_t plane = __ballot_sync(kAllLanes, (symbol >> bit) & 1);
    if (quad() == width - 1 - bit) mine = plane;
  }
  return static_cast<uint8_t>(mine >> (8 * in_quad()));
}

}  // namespace rotaq::detail::gpu
