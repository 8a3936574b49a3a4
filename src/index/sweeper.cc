#include "index/sweeper.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "base/parallel.h"

namespace rotaq::detail {
namespace {

// Unpacking a panel takes about as long as scoring its rows this many times.
constexpr size_t kMinPanelQueries = 3;
// A step's rows stay in the second cache while the queries of a batch take turns.
constexpr size_t kStepBytes = size_t{512} << 10;
constexpr size_t kMaxStepBlocks = 64;

constexpr uint64_t bits_below(size_t count) {
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

}  // namespace

void Sweeper::list_blocks(std::span<const Range> ranges, const Costs& costs) {
  const double by_block =
      kBlockRows *
      (costs.slices > 0 ? 1 + 0.6 * static_cast<double>(costs.slices) : costs.in_order);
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
  score_all(sparse_, true, hunts);
  const size_t longest =
      hunts.size() == 1
          ? kMaxStepBlocks
          : std::clamp<size_t>(kStepBytes / snapshot_.layout().block_bytes() & ~size_t{1}, 2,
                               kMaxStepBlocks);
  for (size_t first = 0; first < blocks_.size();) {
    // Steps start short, since a threshold is soon outdated at first.
    const size_t seen = hunts.front()->rows_seen() / kBlockRows;
    const size_t count =
        std::min({std::max<size_t>(seen & ~size_t{1}, 2), longest, blocks_.size() - first});
    step(first, count, hunts, costs);
    first += count;
    poll_interrupt();
  }
}

void Sweeper::step(size_t first, size_t count, std::span<Hunt* const> hunts, const Costs& costs) {
  sieves_.clear();
  unsigned_.clear();
  for (Hunt* hunt : hunts) {
    if (hunt->units() == 0) {
      unsigned_.push_back(hunt);
    } else {
      sieves_.push_back(hunt->sieve(hunt->target().sign_bounds()));
    }
  }
  if (!sieves_.empty()) {
    // A counting sort, by falling units.
    std::array<uint32_t, BlockLayout::kMaxSlices + 1> next{};
    for (const Sieve& sieve : sieves_) ++next[costs.slices - sieve.units + 1];
    std::partial_sum(next.begin(), next.begin() + static_cast<ptrdiff_t>(costs.slices),
                     next.begin());
    ordered_.resize(sieves_.size());
    for (const Sieve& sieve : sieves_) ordered_[next[costs.slices - sieve.units]++] = sieve;
    sift_signs(snapshot_, std::span(blocks_).subspan(first), count, ordered_, bytes_);
  }

  const std::span<const BlockRef> blocks = std::span(blocks_).subspan(first, count);
  if (unsigned_.size() < kMinPanelQueries) {
    score_all(blocks, false, unsigned_);
  } else {
    sieves_.clear();
    for (Hunt* hunt : unsigned_) sieves_.push_back(hunt->sieve(hunt->target().panel_bounds()));
    for (const BlockRef& block : blocks) multiply(block, unsigned_);
  }

  // Where the queries together want each row, it is cheapest to score it while it is at hand.
  constexpr double kEager = 1;
  size_t candidates = 0;
  for (const Hunt* hunt : hunts) candidates += hunt->new_candidates();
  const bool eager =
      candidates > kEager * count * kBlockRows && 8 * hunts.front()->rows_seen() > filter_.count();
  for (Hunt* hunt : hunts) hunt->digest(count * kBlockRows, costs, eager, scorer_);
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

void Sweeper::score_all(std::span<const BlockRef> blocks, bool scattered,
                        std::span<Hunt* const> hunts) {
  for (size_t b = 0; b < blocks.size() && !hunts.empty();) {
    scorer_.clear();
    for (; b < blocks.size() && scorer_.size() + kBlockRows <= RowScorer::kLot; ++b) {
      if (!scattered) scorer_.add(blocks[b]);
      for (uint64_t rows = scattered ? blocks[b].mask : 0; rows != 0; rows &= rows - 1) {
        scorer_.add(Place{blocks[b].first.segment, blocks[b].first.row + std::countr_zero(rows)});
      }
    }
    for (Hunt* hunt : hunts) scorer_.score(hunt->target(), hunt->best());
    poll_interrupt();
  }
}

}  // namespace rotaq::detail
