#pragma once

#include "base/portable.h"
#include "rotaq/options.h"

namespace rotaq::detail {

// Inside a search, a score is the larger the nearer: the product with the query at length 1, or for
// L2 minus half the squared distance. This gives the metric's own score.
ROTAQ_PORTABLE inline float outer_score(Metric metric, float score, float query_length) {
  if (metric == Metric::cosine) return score > 1 ? 1 : score > -1 ? score : -1;
  if (metric == Metric::ip) return score * query_length;
  return score < 0 ? -2 * score : 0;
}

}  // namespace rotaq::detail
