#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "index/snapshot.h"

namespace rotaq::detail {

// The rows that a search's `allow` and `label` leave. Removed rows may be among them.
class Filter {
 public:
  Filter(const Snapshot& snapshot, const SearchOptions& options, std::string_view operation);

  [[nodiscard]] bool active() const { return active_; }
  [[nodiscard]] size_t count() const { return count_; }
  // A bit for each row of a segment's block.
  [[nodiscard]] uint64_t mask(size_t segment, size_t block) const {
    return active_ ? masks_[segment][block] : ~uint64_t{0};
  }
  // The live rows of an active filter, in order.
  [[nodiscard]] std::vector<Place> places(const Snapshot& snapshot) const;

 private:
  bool active_;
  size_t count_ = 0;
  std::vector<std::vector<uint64_t>> masks_;
};

}  // namespace rotaq::detail
