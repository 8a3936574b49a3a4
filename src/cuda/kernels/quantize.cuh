#pragma once

// Codec::encode for 32 rotated rows, by one warp, with the CPU's result bit for bit. For the
// trellis's search each lane takes a row; then all lanes go through one row after another.

#include "codec/codec.h"
#include "codec/trellis.h"
#include "cuda/kernels/warp.cuh"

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
  uint2* choices;   // By eight coordinates, then row: see Search.
  uint32_t* paths;  // By 32 coordinates, then row.
};

__device__ inline int to_fixed_point(const RunPlan& run, float value, float gain) {
  return __float2int_rd(fminf(fmaxf(value * gain, -run.fixed_point_limit), run.fixed_point_limit));
}

__device__ inline unsigned rank_of(const RunPlan& run, int x) {
  const Bucket bucket = run.buckets[static_cast<unsigned>(x + 32768) >> run.bucket_shift];
  return bucket.rank + (x >= bucket.step ? 1 : 0);
}

// Viterbi's search for one row, eight steps at a time. Below each state's metric, eight bits hold
// the choices that its survivor made in these steps. A later choice is a higher bit, so a tie goes
// to the first predecessor, as on the CPU. Choosing the second says that the path bit of three
// coordinates before is 1, so the choices are the path.
//
// kPlain leaves out the CPU's limits on costs and metrics, for runs that cannot reach them.
template <bool kPlain>
class Search {
 public:
  __device__ Search() {
#pragma unroll
    for (unsigned s = 0; s < kTrellisStates; ++s) keys_[s] = s == 0 ? 0 : 32767 * kOne;
  }

  __device__ void advance(const RunPlan& run, int x, int step) {
    const Nearest nearest = run.nearest[rank_of(run, x)];
    int costs[4];
#pragma unroll
    for (int s = 0; s < 4; ++s) {
      const int distance = x - nearest.of_subset[s];
      costs[s] = kOne * (kPlain ? plain_cost(distance) : branch_cost(distance, run.width));
      if (!kPlain) costs[s] = limited(costs[s] - (keys_[0] & -kOne));
    }
    int next[kTrellisStates];
#pragma unroll
    for (unsigned state = 0; state < kTrellisStates; ++state) {
      const unsigned other = state + kTrellisStates;
      next[state] = min(limited(keys_[state / 2] + costs[trellis_subset(state)]),
                        limited(keys_[other / 2] + (costs[trellis_subset(other)] | 1 << step)));
    }
#pragma unroll
    for (unsigned state = 0; state < kTrellisStates; ++state) keys_[state] = next[state];
  }

  // Ends up to eight steps, and returns each survivor's choices, by its oldest_first(state).
  __device__ uint2 take_choices() {
    const auto four = [&](int first) {
      const auto two = [&](int i) {
        return permute(keys_[oldest_first(i)], keys_[oldest_first(i + 1)], 0x40);
      };
      return permute(two(first), two(first + 2), 0x5410);
    };
    const uint2 choices{four(0), four(4)};
    const int base = kPlain ? keys_[0] & -kOne : 0;
#pragma unroll
    for (int& key : keys_) key = (key & -kOne) - base;
    return choices;
  }

  // The last three bits of the best path.
  __device__ uint32_t best_end() const {
    int least = keys_[0];
    uint32_t end = 0;
#pragma unroll
    for (unsigned state = 1; state < kTrellisStates; ++state) {
      if (keys_[state] < least) least = keys_[state], end = oldest_first(state);
    }
    return end;
  }

 private:
  static constexpr int kOne = 256;

  // A state has its newest path bit lowest, and a plane highest.
  static constexpr unsigned oldest_first(unsigned state) {
    return (state & 1) << 2 | (state & 2) | state >> 2;
  }

  __device__ static int limited(int key) {
    return kPlain ? key : max(min(key & -kOne, 32767 * kOne), -32768 * kOne) | (key & (kOne - 1));
  }

  int keys_[kTrellisStates];
};

// Fills in the choices of this lane's row, and returns the last three bits of its path.
template <bool kPlain>
__device__ uint32_t search_forward(const RunPlan& run, const Workspace& work, float gain) {
  Search<kPlain> search;
  const float* row = work.row(lane()) + run.first;
  const auto* fours = reinterpret_cast<const float4*>(row);
  uint2* choices = work.choices + lane();
  const int eights = run.count / 8;
  float4 low = fours[0];
  float4 high = fours[1];
#pragma unroll 1
  for (int e = 0; e < eights; ++e) {
    const float values[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    if (e + 1 < eights) low = fours[2 * e + 2], high = fours[2 * e + 3];
#pragma unroll
    for (int i = 0; i < 8; ++i) search.advance(run, to_fixed_point(run, values[i], gain), i);
    choices[e * kLanes] = search.take_choices();
  }
#pragma unroll 1
  for (int j = 8 * eights; j < run.count; ++j) {
    search.advance(run, to_fixed_point(run, row[j], gain), j % 8);
  }
  if (run.count % 8 != 0) choices[eights * kLanes] = search.take_choices();
  return search.best_end();
}

// Follows this lane's choices back from the path's last three bits, and writes the path.
__device__ inline void trace_back(const RunPlan& run, const Workspace& work, uint32_t end) {
#pragma unroll 2
  for (int word = run.words(); word-- > 0;) {
    uint2 choices[4];
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      choices[e] = work.choices[min(4 * word + e, (run.count - 1) / 8) * kLanes + lane()];
    }
    uint32_t path = 0;
#pragma unroll
    for (int e = 3; e >= 0; --e) {
      const int steps = min(8, run.count - 32 * word - 8 * e);
      if (steps <= 0) continue;
      const uint32_t bits = (permute(choices[e].x, choices[e].y, end) & 255) | end << steps;
      path |= bits >> 3 << (8 * e);
      end = bits & 7;
    }
    work.paths[word * kLanes + lane()] = path;
  }
}

// What one lane has for the coordinates first + 32 * i + lane() of a run, for i from 0 to 3. Those
// past the run's end have zero symbols.
struct Lot {
  int first;
  uint32_t symbols;  // A byte each, with a bit of each plane, the first plane's on top.
  int integers[4];   // See Codebook.

  // Calls visit(i, coordinate) for those that exist.
  template <class Visit>
  __device__ void each(const RunPlan& run, const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (first + i * kLanes + lane() < run.count) visit(i, first + i * kLanes + lane());
    }
  }
};

// Two bits for each four path bits, the newest highest: their subset.
inline constexpr uint32_t kSubsetTable = [] {
  uint32_t table = 0;
  for (unsigned bits = 0; bits < 16; ++bits) {
    const unsigned history = (bits & 1) << 3 | (bits & 2) << 1 | (bits & 4) >> 1 | bits >> 3;
    table |= trellis_subset(history) << (2 * bits);
  }
  return table;
}();

// Calls emit(lot) for each 128 coordinates, and returns <row, integers>.
template <class Emit>
__device__ float choose_levels(const RunPlan& run, bool trellis, const Workspace& work, int r,
                               float gain, const Emit& emit) {
  const float* row = work.row(r) + run.first + lane();
  const uint32_t* paths = work.paths + r;
  float sums[2] = {};  // Those of `ordered_sum`.
  uint32_t before = 0;
#pragma unroll 1
  for (int first = 0; first < run.count; first += 4 * kLanes) {
    Lot lot{first, 0, {}};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int j = first + i * kLanes + lane();
      const bool exists = j < run.count;
      const float value = exists ? (row + first)[i * kLanes] : 0;
      const uint32_t path = trellis && j - lane() < run.count ? (paths + first)[i * kLanes] : 0;
      const uint32_t bits = __funnelshift_l(before, path, 31 - lane());
      before = path;
      uint32_t number = rank_of(run, to_fixed_point(run, value, gain));
      if (trellis) number += ((kSubsetTable >> (bits >> 28 << 1)) - number) % 4;
      const uint32_t symbol = trellis ? __funnelshift_l(bits, number / 4, 1) : number;
      if (exists) lot.symbols += symbol << (8 * i);
      lot.integers[i] = run.integers[number];
      sums[i % 2] += value * static_cast<float>(lot.integers[i]);
    }
    emit(lot);
  }
  return sum_lanes(sums[0] + sums[1]);
}

// Quantizes the first `count` rows. Lane r passes row r's length, and gets its scale. For each
// run and row, emitter(run, r) gives what `choose_levels` calls, which may overwrite its lot.
template <class Emitter>
__device__ float quantize(const CodecPlan& plan, const Workspace& work, int count, double length,
                          const Emitter& emitter) {
  const double root = sqrt(static_cast<double>(plan.dim()));
  if (length < kMinNorm) length = 0;
  const float gain = (length == 0 ? 0 : static_cast<float>(root / length)) * kFixedPointOne;
  double overlap = 0;
#pragma unroll 1
  for (int index = 0; index < plan.run_count; ++index) {
    const RunPlan run = plan.runs[index];
    __syncwarp();
    if (plan.trellis && lane() < count) {
      trace_back(run, work,
                 run.plain ? search_forward<true>(run, work, gain)
                           : search_forward<false>(run, work, gain));
    }
    __syncwarp();
#pragma unroll 1
    for (int r = 0; r < count; ++r) {
      const float dot = choose_levels(run, plan.trellis, work, r, __shfl_sync(kAllLanes, gain, r),
                                      emitter(run, r));
      if (lane() == r) overlap += double{run.step} * dot;
    }
  }
  __syncwarp();
  if (!plan.unbiased) overlap = length * root;
  if (!(length < INFINITY)) return __uint_as_float(0x7FC00000);  // A NaN that Bfloat keeps.
  return static_cast<float>(overlap > 0 ? length * length / overlap : 0);
}

}  // namespace rotaq::detail::gpu
