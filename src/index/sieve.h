#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/memory.h"
#include "index/block_layout.h"
#include "index/snapshot.h"

// The kernels that rule rows out. Each finds an upper bound on every row's score at a fraction of
// the cost of the score, and passes on the rows whose bound reaches a threshold.

namespace rotaq::detail {

// The rows of a whole block that are to be looked at.
struct BlockRef {
  const uint8_t* data;
  Place first;
  uint64_t mask;
};

struct Candidate {
  float bound;
  float estimate;
  Place place;
};

// From a kernel's integer sum to a bound on <query, levels>: gain * sum + offset. That is `margin`
// above the estimate.
struct Bound {
  // With this share of the margin given up.
  [[nodiscard]] Bound hasty(float share) const {
    const float cut = share * margin;
    return {gain, offset - cut, margin - cut, steep_gain, steep_offset - cut};
  }

  float gain = 0;
  float offset = 0;
  float margin = 0;
  // For counts, the bound is the higher of that line and this one.
  float steep_gain = 0;
  float steep_offset = 0;
};

// A slice's coordinates of a query, rounded to the integers w from -3 to 3: a bit for each.
struct SliceWeights {
  uint64_t negative[2];
  uint64_t ones[2];  // The two bits of |w|.
  uint64_t twos[2];
};

struct WeightTotals {
  float along;  // Of w q.
  int sum;      // Of |w|.
  int squares;
};

// Rounds kUnit values to multiples of `step`.
WeightTotals round_to_weights(const float* query, float step, SliceWeights& weights);

// Counts go over this many blocks at once.
inline constexpr size_t kTileBlocks = 8;

// The slices that picks are taken from. More would fall out of the cache.
inline size_t counted_slices(const BlockLayout& layout) {
  return std::min<size_t>(layout.slice_count(), 16);
}

// A count over this many groups of picks loses this many low bits, to fit in a byte.
constexpr size_t count_shift(size_t groups) { return std::bit_width(groups / 8); }

// One query, as a kernel sees it.
struct Sieve {
  const void* query;     // Its weights, its picks or, for sift_sums, a Bound for each run.
  uint32_t depth;        // How many slices or groups of those to use,
  Bound bound;           // and the bound that they give.
  const float* centres;  // See Centres::fill_table and lookup_floats.
  float threshold;
  std::vector<Candidate>* passed;
};

// These two take bounds from the rows' signs. They sift the first `count` blocks, and prefetch from
// the others.
//
// Weights suit a few queries.
void sift_by_weights(const Snapshot& snapshot, std::span<const BlockRef> blocks, size_t count,
                     std::span<const Sieve> sieves);
// Counts take longer to set up, and then a third of the time for each query.
void sift_by_counts(const Snapshot& snapshot, std::span<const BlockRef> blocks, size_t count,
                    std::span<const Sieve> sieves, Buffer<uint8_t>& scratch);

// Bounds from multiply_panel's results for one block: those of run r and sieve s start at
// sums[(r * sieves.size() + s) * 64].
void sift_sums(const Snapshot& snapshot, const BlockRef& block, const int32_t* sums,
               std::span<const Sieve> sieves);

}  // namespace rotaq::detail
