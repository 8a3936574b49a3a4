#pragma once

#include <cstddef>
#include <functional>
#include <optional>

#include "index/snapshot.h"

namespace rotaq::detail {

// The ids and labels of rows that are about to be stored.
struct NewKeys {
  size_t count;
  std::function<KeyView(size_t)> id;
  std::function<std::optional<KeyView>(size_t)> label;  // May be empty.
};

// Writes the keys after the last row of `segment`, and returns true, if it has room for them and
// for their codes. The caller then writes the codes and raises `rows`.
bool append_keys(const Snapshot& snapshot, const NewKeys& keys, Segment& segment);

// A segment that holds these keys but no rows yet, with room for `spare` rows more.
Segment start_segment(const Snapshot& snapshot, const NewKeys& keys, size_t spare);

}  // namespace rotaq::detail
