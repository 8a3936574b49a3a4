#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "index/best.h"
#include "index/sieve.h"
#include "index/snapshot.h"
#include "index/target.h"

namespace rotaq::detail {

// Scores rows in full, a lot at a time. Every score that a search returns comes from here, so a
// row has the same one however it was found.
class RowScorer {
 public:
  static constexpr size_t kLot = 256;

  explicit RowScorer(const Snapshot& snapshot) : snapshot_(snapshot) {}

  [[nodiscard]] size_t size() const { return count_; }
  void clear() {
    count_ = 0;
    upcoming_ = {};
  }
  // Names the memory that the next lot will be in; see CodeRefs.
  void expect(std::span<const uint8_t> upcoming) { upcoming_ = upcoming; }
  // Each adds rows to the lot, which must have room.
  void add(Place place);
  void add(const BlockRef& block);
  [[nodiscard]] CodeRefs codes() const {
    return {{refs_.data(), count_}, snapshot_.layout().slice_count(), upcoming_};
  }

  // Offers each live row of the lot to `best`.
  void score(const Target& target, Best& best) const;

 private:
  const Snapshot& snapshot_;
  size_t count_ = 0;
  std::span<const uint8_t> upcoming_;
  std::array<CodeRef, kLot> refs_;
  std::array<const uint8_t*, kLot> blocks_;
  std::array<Place, kLot> places_;
};

}  // namespace rotaq::detail
