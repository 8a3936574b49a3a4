#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/memory.h"
#include "index/best.h"
#include "index/cell_map.h"

namespace rotaq::detail {

// Which cells one query visits. It takes them in order of promise, and goes on for a share of them
// all, or for some multiple of the ranks at which it found its best rows. So it stops early where
// neighbours lie together, and visits everything where they do not. Tiles say too little of their
// rows for that: they only give an order, which finds a high threshold early.
class Probe {
 public:
  // It judges by at least this many of the best rows.
  static constexpr size_t kMinHits = 10;

  // `promises` must last as long as it is used. It reuses its memory.
  void reset(std::span<const float> promises, double effort);
  // The cells to visit next, given the best rows of those so far. None when it is done.
  std::span<const uint32_t> next(const CellMap& cells, const Best& best);
  // How many standard deviations to add to the bounds' margin in those cells. Neighbours are rare
  // in late cells, so it takes more evidence before a row there is worth its score.
  [[nodiscard]] double caution() const { return caution_; }

 private:
  [[nodiscard]] double usual_rank(const CellMap& cells, const Best& best) const;
  [[nodiscard]] double wanted(const CellMap& cells, const Best& best) const;

  std::span<const float> promises_;
  double effort_ = 1;
  std::vector<float> visited_;  // Their promises.
  double caution_ = 0;
  float least_ = 0;  // The least promise among those visited.
  Buffer<uint32_t> chosen_;
};

}  // namespace rotaq::detail
