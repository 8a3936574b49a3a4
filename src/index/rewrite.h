#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "index/snapshot.h"

// New segments from stored rows. Codes are copied and never encoded again, so scores stay.

namespace rotaq::detail {

// A flat segment of these rows in this order, with room for `spare` more. `shift` is added to
// integer ids.
Segment gather(const Snapshot& snapshot, std::span<const Place> places, size_t spare = 0,
               int64_t shift = 0);

// The same in the order of the rows' centres.
Segment sort_by_centre(const Snapshot& snapshot, std::span<const Place> places);

// A segment without its removed rows, and with the partitions that it had.
Segment compact(const Snapshot& snapshot, size_t segment, int64_t shift = 0);

// A segment's rows for use with `centres`, which have another anchor, and in which its centre c
// has the number numbers[c], if those are given. It shares all but its blocks with the old one.
Segment rebase(const Snapshot& snapshot, uint32_t segment, const Centres& centres,
               std::span<const uint16_t> numbers);

}  // namespace rotaq::detail
