#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/memory.h"
#include "index/filter.h"
#include "index/hunt.h"
#include "index/row_scorer.h"
#include "index/sieve.h"

namespace rotaq::detail {

// Rows `first` to `end` - 1 of a segment.
struct Range {
  uint32_t segment;
  uint32_t first;
  uint32_t end;
};

// One thread's means to take hunts over rows. It goes a few blocks at a time, and for each hunt
// chooses the cheapest kernel: signs, a matrix product, or full scores.
class Sweeper {
 public:
  Sweeper(const Snapshot& snapshot, const Filter& filter)
      : snapshot_(snapshot), filter_(filter), scorer_(snapshot) {}

  void sweep(std::span<const Range> ranges, std::span<Hunt* const> hunts);
  [[nodiscard]] RowScorer& scorer() { return scorer_; }

 private:
  void list_blocks(std::span<const Range> ranges, const Costs& costs);
  void step(size_t first, size_t count, std::span<Hunt* const> hunts, const Costs& costs);
  void sift_signs(size_t first, size_t count, SignKernel kernel);
  void multiply(const BlockRef& block, std::span<Hunt* const> hunts);
  void score_scattered(std::span<Hunt* const> hunts);
  void score_in_order(size_t first, size_t count, std::span<Hunt* const> hunts);

  const Snapshot& snapshot_;
  const Filter& filter_;
  RowScorer scorer_;
  std::vector<BlockRef> blocks_;
  std::vector<BlockRef> sparse_;  // Those that the block kernels do not take.
  std::vector<Hunt*> unsigned_;   // The hunts that do without signs in this step.
  std::vector<Sieve> sieves_;
  std::vector<ByteWeights> weights_;
  Buffer<uint8_t> bytes_;
  Buffer<int32_t> sums_;
};

}  // namespace rotaq::detail
