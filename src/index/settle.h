#pragma once

#include <cstddef>

#include "index/snapshot.h"

namespace rotaq::detail {

struct SettleLimits {
  // In an index without partitions, rows are sorted by centre when there are this many.
  size_t sort_rows = size_t{1} << 15;
  // Flat rows are partitioned when there are this many, or a quarter of it once some are. For short
  // rows, down to a quarter of either.
  size_t partition_rows = size_t{1} << 17;
  // No partitioned segment grows past this, which keeps the time to build one linear.
  size_t segment_rows = size_t{1} << 22;
};

// Tidies the segments after a change: compacts those with many removed rows, merges small ones, and
// sorts or partitions large ones. A row is rewritten only when its segment grows or shrinks by a
// fixed share, so there are few segments and each change costs little on average.
void settle(Snapshot& snapshot, const SettleLimits& limits);

}  // namespace rotaq::detail
