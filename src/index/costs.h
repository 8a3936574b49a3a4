#pragma once

#include <cstddef>

#include "index/snapshot.h"
#include "index/target.h"

namespace rotaq::detail {

// What the ways to look at one row cost a query, in cycles of a recent core. Only the ratios
// matter, and only for speed.
struct Costs {
  // For a sweep that serves this many queries at once.
  Costs(const Snapshot& snapshot, size_t queries);

  SignKernel kernel;  // The cheaper one.
  double per_depth;   // For each of its slices or groups.
  double in_order;    // Without signs.
  double at_random;   // Scoring a candidate.
};

}  // namespace rotaq::detail
