#pragma once

#include <array>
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
};

// A sign table gives, for each pattern of four signs, their sum with the query in five bits. So
// eight entries add up within a byte.
inline constexpr size_t kTableBytesPerUnit = kUnit / 4 * 16;
inline constexpr float kTableMiddle = 15.5F;

// Writes the tables of whole units: kTableMiddle + gain * (+-q0 +-q1 +-q2 +-q3), rounded. Returns
// the gain.
float fill_sign_tables(const float* query, size_t units, uint8_t* tables);

// One query, as the kernels see it.
struct Sieve {
  const uint8_t* tables;  // For sift_signs: its sign tables,
  size_t units;           // and how many slices to read at least.
  const Bound* bounds;    // By the slices read less one, or for sift_sums by run.
  const float* centres;   // See Centres::fill_table and lookup_floats.
  float threshold;
  std::vector<Candidate>* passed;
};

// Bounds from the rows' first signs. The sieves come in falling order of `units`. It sifts the
// first `count` blocks, and prefetches from the others.
void sift_signs(const Snapshot& snapshot, std::span<const BlockRef> blocks, size_t count,
                std::span<const Sieve> sieves, Buffer<uint8_t>& scratch);

// Bounds from multiply_panel's results for one block: those of run r and sieve s start at
// sums[(r * sieves.size() + s) * 64].
void sift_sums(const Snapshot& snapshot, const BlockRef& block, const int32_t* sums,
               std::span<const Sieve> sieves);

}  // namespace rotaq::detail
