#pragma once

#include <cstddef>

#include "index/snapshot.h"

namespace rotaq::detail {

// See Index::search and Index::range_search.
Results search(const Snapshot& snapshot, const Rows& queries, size_t k,
               const SearchOptions& options);
Results range_search(const Snapshot& snapshot, const Rows& queries, float threshold,
                     const SearchOptions& options);

}  // namespace rotaq::detail
