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
  float gain = 0;
  float offset = 0;
  float margin = 0;
  // For counts, the bound is the higher of that line and this one.
  float steep_gain = 0;
  float steep_offset = 0;
};

// A sign table gives, for each pattern of four signs, their sum with the query in five bits. So
// eight entries add up within a byte.
inline constexpr size_t kTableBytesPerUnit = kUnit / 4 * 16;
inline constexpr float kTableMiddle = 15.5F;

// Writes the tables of whole units: kTableMiddle + gain * (+-q0 +-q1 +-q2 +-q3), rounded. Returns
// the gain.
float fill_sign_tables(const float* query, size_t units, uint8_t* tables);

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
  const void* query;     // Its sign tables or its picks,
  size_t depth;          // and how many slices or groups of those to use.
  const Bound* bounds;   // By the depth less one, or for sift_sums by run.
  const float* centres;  // See Centres::fill_table and lookup_floats.
  float threshold;
  std::vector<Candidate>* passed;
};

// These two take bounds from the rows' signs. They sift the first `count` blocks, and prefetch from
// the others.
//
// Tables suit a few queries.
void sift_by_tables(const Snapshot& snapshot, std::span<const BlockRef> blocks, size_t count,
                    std::span<const Sieve> sieves);
// Counts take longer to set up, and then a fifth of the time for each query.
void sift_by_counts(const Snapshot& snapshot, std::span<const BlockRef> blocks, size_t count,
                    std::span<const Sieve> sieves, Buffer<uint8_t>& scratch);

// Bounds from multiply_panel's results for one block: those of run r and sieve s start at
// sums[(r * sieves.size() + s) * 64].
void sift_sums(const Snapshot& snapshot, const BlockRef& block, const int32_t* sums,
               std::span<const Sieve> sieves);

}  // namespace rotaq::detail
