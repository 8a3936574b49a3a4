#include "index/costs.h"

#include <algorithm>

namespace rotaq::detail {

// One query is bound by the cache lines that it reads. A batch shares those, and its levels are a
// matrix product.
Costs::Costs(const Snapshot& snapshot, size_t queries) {
  const BlockLayout& layout = snapshot.layout();
  const double share = 1 / static_cast<double>(queries);
  const auto counted = static_cast<double>(counted_slices(layout));
  kernel = static_cast<double>(queries) >= 5 + 0.3 * counted ? kCounts : kWeights;
  // Tiles of more than five slices leave the first cache.
  per_depth = kernel == kWeights ? 0.4 + 0.5 * share : counted > 5 ? 0.2 : 0.15;

  const auto units = static_cast<double>(snapshot.codec().rotated_dim()) / kUnit;
  const double streamed =
      10 +
      3 * std::max(3 * units, static_cast<double>(snapshot.codec().plane_bytes()) / kUnitBytes);
  in_order = std::min(streamed, 2 * units + 0.4 + 2 * streamed * share);
  const size_t touched = (layout.slice_count() + 5) * kCacheLine + layout.rest_bytes();
  at_random = 0.25 * static_cast<double>(touched);
}

}  // namespace rotaq::detail
