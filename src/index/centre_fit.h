#pragma once

#include <cstddef>
#include <cstdint>

#include "index/snapshot.h"

// How an index finds its centres with no training step. At fixed row counts it decodes its newest
// rows and adds the centres that would have served them best. Nothing is buffered, and the result
// does not depend on how the rows were split into calls.

namespace rotaq::detail {

// How many of the newest rows a fit looks at, at most. They must be in flat segments.
inline constexpr size_t kFitRows = 4096;

// The least count above Snapshot::rows_encoded at which `fit_centres` is due.
uint64_t next_fit(const Snapshot& snapshot);
// How many of the present rows that fit will look at.
size_t rows_awaiting_fit(const Snapshot& snapshot);

// Makes the first row, rotated and at the length that Centres::router takes, the first centre.
void found_centres(Snapshot& snapshot, const float* row);

void fit_centres(Snapshot& snapshot);

}  // namespace rotaq::detail
