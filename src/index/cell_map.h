#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/strided.h"
#include "index/snapshot.h"
#include "index/sweeper.h"
#include "index/target.h"

namespace rotaq::detail {

// The cells of the first segments, numbered on from one segment to the next: those of the
// partitioned segments or, if there are none, the tiles of the sorted ones.
class CellMap {
 public:
  explicit CellMap(const Snapshot& snapshot);

  [[nodiscard]] size_t size() const { return firsts_.back(); }
  [[nodiscard]] size_t segments() const { return firsts_.size() - 1; }
  [[nodiscard]] bool tiled() const { return tiled_; }
  [[nodiscard]] Range range(uint32_t cell) const;
  [[nodiscard]] uint32_t cell_of(Place place) const;
  // promises[q][cell] is a score that the cell's best rows may well reach for targets[q].
  void rate(std::span<const Target> targets, Strided<float> promises) const;

 private:
  void rate_tiles(std::span<const Target> targets, Strided<float> promises) const;

  const Snapshot& snapshot_;
  bool tiled_;
  std::vector<uint32_t> firsts_;
};

}  // namespace rotaq::detail
