#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/memory.h"
#include "index/best.h"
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

// Which cells one query visits. It takes them in order of promise, and goes on for some multiple of
// the cells that it took to find its best rows. So it stops early where neighbours lie together,
// and visits everything where they do not. Tiles say too little of their rows for that: they only
// give an order, which finds a high threshold early.
class Probe {
 public:
  // It judges by at least this many of the best rows.
  static constexpr size_t kMinHits = 10;

  // `promises` must last as long as it is used. It reuses its memory.
  void reset(std::span<const float> promises, double effort);
  // The cells to visit next, given the best rows of those so far. None when it is done.
  std::span<const uint32_t> next(const CellMap& cells, const Best& best);

 private:
  [[nodiscard]] size_t wanted(const CellMap& cells, const Best& best) const;

  std::span<const float> promises_;
  double effort_ = 1;
  size_t visited_ = 0;
  float least_ = 0;  // The least promise among those visited.
  std::vector<uint32_t> chosen_;
};

}  // namespace rotaq::detail
