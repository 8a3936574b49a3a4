#pragma once

#include <cstddef>

#include "rotaq/index.h"

namespace rotaq::detail {

// How many candidates hold nearly all of the true best k.
size_t shortlist_size(size_t k, double bits, double effort);

// The best k of each query's candidates, by their exact scores.
Results rerank(const Results& candidates, const Rows& queries, size_t k, Metric metric,
               const FullVectors& vectors);

}  // namespace rotaq::detail
