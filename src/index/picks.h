#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/memory.h"

namespace rotaq::detail {

// A query as a list of its coordinates, the largest first, for counting the signs that agree with
// it. A coordinate comes again when the list reaches a third of its size, then a fifth, and so on.
// So each start of the list is the query rounded to small integers, and the first third of the
// coordinates tell three quarters of what all signs do.
class Picks {
 public:
  // A group is this many picks: first those of positive coordinates, then as many negative ones.
  static constexpr size_t kGroup = 32;
  // The counts of more would need an eleventh bit.
  static constexpr size_t kMaxGroups = 31;
  // A pick is its coordinate's number times this, so that it can scale to a cache line's address.
  static constexpr size_t kSpacing = 8;

  // Sums over the groups so far, where w is how often a coordinate q was picked.
  struct Totals {
    float along;    // Of w |q|.
    float squares;  // Of w^2.
    float size;  // The mean of q^2 over those terms w |q|, as a multiple of that over all values.
  };

  // Picks among the first `count` values, which are at most 8,192. It reuses its memory.
  void assign(const float* values, size_t count);

  [[nodiscard]] const uint16_t* data() const { return picks_.data(); }
  // One for each group. There may be none, if all values have one sign.
  [[nodiscard]] const std::vector<Totals>& totals() const { return totals_; }

 private:
  Buffer<uint16_t> picks_;
  std::vector<Totals> totals_;
};

}  // namespace rotaq::detail
