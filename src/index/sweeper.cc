#include "index/sweeper.h"

#include <algorithm>
#include <bit>

#include "base/parallel.h"

namespace rotaq::detail {
namespace {

// A step's rows stay in the second cache while the queries of a batch take turns.
constexpr size_t kStepBytes = size_t{512} << 10;
constexpr size_t kMaxStepBlocks = 64;

constexpr uint64_t bits_below(size_t count) {
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

}  // namespace

void Sweeper::list_blocks(std::span<const Range> ranges, const Costs& costs) {
  // A sign kernel goes to about half its depth.
  const auto slices = static_cast<double>(snapshot_.layout().slice_count());
  const double by_block =
      kBlockRows * (slices > 0 ? 1 + costs.per_depth * slices / 2 : costs.in_order);
  const auto few = static_cast<int>(by_block / costs.at_random);
  blocks_.clear();
  sparse_.clear();
  for (const Range& range : ranges) {
    const Segment& segment = snapshot_.segments[range.segment];
    for (size_t row = range.first / kBlockRows * kBlockRows; row < range.end; row += kBlockRows) {
      const uint64_t mask = filter_.mask(range.segment, row / kBlockRows) &
                            bits_below(range.end - row) &
                            ~bits_below(std::max<size_t>(range.first, row) - row);
      if (mask == 0) continue;
      // A writer may be filling the rest of the last block.
      const bool sparse =
          row + kBlockRows > segment.rows || (~mask != 0 && std::popcount(mask) <= few);
      (sparse ? sparse_ : blocks_)
          .push_back({snapshot_.layout().block(segment.blocks->read(), row),
                      {range.segment, static_cast<uint32_t>(row)},
                      mask});
    }
  }
}

void Sweeper::sweep(std::span<const Range> ranges, std::span<Hunt* const> hunts) {
  const Costs costs(snapshot_, hunts.size());
  list_blocks(ranges, costs);
  score_scattered(hunts);
  const size_t fitting = kStepBytes / snapshot_.layout().block_bytes();
  const size_t longest = hunts.size() == 1
                             ? kMaxStepBlocks
                             : std::clamp(std::bit_floor(fitting), kTileBlocks, kMaxStepBlocks);
  size_t least_seen = SIZE_MAX;
  for (const Hunt* hunt : hunts) least_seen = std::min(least_seen, hunt->rows_seen());
  for (size_t first = 0; first < blocks_.size();) {
    // Steps start short, since a threshold is soon outdated at first.
    const size_t seen = std::bit_floor(least_seen / kBlockRows + first);
    const size_t count = std::min(std::clamp<size_t>(seen, 2, longest), blocks_.size() - first);
    step(first, count, hunts, costs);
    first += count;
    poll_interrupt();
  }
}

void Sweeper::step(size_t first, size_t count, std::span<Hunt* const> hunts, const Costs& costs) {
  sieves_.clear();
  unsigned_.clear();
  size_t earlier = 0;
  for (Hunt* hunt : hunts) {
    earlier += hunt->new_candidates();
    if (hunt->wants(costs.kernel)) {
      sieves_.push_back(hunt->sign_sieve(costs.kernel));
    } else {
      unsigned_.push_back(hunt);
    }
  }
  if (!sieves_.empty()) sift_signs(first, count, costs.kernel);

  if (unsigned_.size() < kMinPanelQueries) {
    score_in_order(first, count, unsigned_);
  } else {
    sieves_.clear();
    for (Hunt* hunt : unsigned_) sieves_.push_back(hunt->panel_sieve());
    for (size_t b = first; b < first + count; ++b) multiply(blocks_[b], unsigned_);
  }

  // Where the queries together want each row, it is cheapest to score it while it is at hand.
  size_t candidates = 0;
  for (const Hunt* hunt : hunts) candidates += hunt->new_candidates();
  candidates -= earlier;
  const bool eager =
      candidates > 2 * count * kBlockRows && 8 * hunts.front()->rows_seen() > filter_.count();
  for (Hunt* hunt : hunts) hunt->advance(count * kBlockRows, costs, eager, scorer_);
}

void Sweeper::sift_signs(size_t first, size_t count, SignKernel kernel) {
  const std::span<const BlockRef> blocks = std::span(blocks_).subspan(first);
  if (kernel == kCounts) return sift_by_counts(snapshot_, blocks, count, sieves_, bytes_);
  sift_by_weights(snapshot_, blocks, count, sieves_);
}

void Sweeper::multiply(const BlockRef& block, std::span<Hunt* const> hunts) {
  const std::span<const Run> runs = snapshot_.codec().runs();
  scorer_.clear();
  scorer_.add({block.data, block.first, ~uint64_t{0}});
  int32_t* sums = at_least(sums_, runs.size() * hunts.size() * kBlockRows);
  weights_.resize(hunts.size());
  for (size_t r = 0; r < runs.size(); ++r) {
    const size_t depth = runs[r].units() * kUnit;
    uint8_t* panel = at_least(bytes_, depth * kPanelRows);
    unpack_panel(runs[r], scorer_.codes(), panel);
    for (size_t h = 0; h < hunts.size(); ++h) weights_[h] = hunts[h]->target().digits()[r].digit(0);
    multiply_panel(panel, depth, weights_.data(), hunts.size(),
                   sums + r * hunts.size() * kBlockRows);
  }
  sift_sums(snapshot_, block, sums, sieves_);
}

void Sweeper::score_scattered(std::span<Hunt* const> hunts) {
  for (size_t b = 0; b < sparse_.size();) {
    scorer_.clear();
    for (; b < sparse_.size() && scorer_.size() + kBlockRows <= RowScorer::kLot; ++b) {
      const Place first = sparse_[b].first;
      for (uint64_t rows = sparse_[b].mask; rows != 0; rows &= rows - 1) {
        scorer_.add(Place{first.segment, first.row + std::countr_zero(rows)});
      }
    }
    for (Hunt* hunt : hunts) scorer_.score(hunt->target(), hunt->best());
    poll_interrupt();
  }
}

void Sweeper::score_in_order(size_t first, size_t count, std::span<Hunt* const> hunts) {
  for (size_t b = first; b < first + count && !hunts.empty(); ++b) {
    scorer_.clear();
    scorer_.add(blocks_[b]);
    scorer_.expect(
        {blocks_[std::min(b + 1, blocks_.size() - 1)].data, snapshot_.layout().block_bytes()});
    for (Hunt* hunt : hunts) scorer_.score(hunt->target(), hunt->best());
  }
}

}  // namespace rotaq::detail
