#pragma once

#include <span>

#include "index/snapshot.h"

namespace rotaq::detail {

// A partitioned segment of these rows: k-means on a decoded sample, then each row to its nearest
// centroid.
Segment partition(const Snapshot& snapshot, std::span<const Place> places);

}  // namespace rotaq::detail
