#pragma once

#include <cstddef>

#include "base/memory.h"
#include "index/grouping.h"
#include "index/router.h"

namespace rotaq::detail {

struct Clusters {
  Buffer<float> centroids;  // Each is the mean of its rows.
  Grouping members;         // Clusters with near numbers tend to lie near each other.
};

// k-means, whose time for a row stops growing at 4,096 clusters. The result does not depend on the
// machine or the threads.
Clusters find_clusters(const ByteRows& rows, size_t count);

}  // namespace rotaq::detail
