#include "index/hunt.h"

#include <algorithm>
#include <cmath>

namespace rotaq::detail {
namespace {

// Past this many waiting candidates, a hunt scores them, so that its memory stays small.
constexpr size_t kMaxWaiting = 1 << 14;

}  // namespace

// One query is bound by the cache lines that it reads. In a batch the signs cost a quarter of that,
// and the levels are a matrix product.
Costs::Costs(const Snapshot& snapshot, size_t queries) : slices(snapshot.layout().slice_count()) {
  constexpr double kRandom = 1.0;
  const BlockLayout& layout = snapshot.layout();
  const double slice = 0.25 + 0.75 / static_cast<double>(queries);
  const auto units = static_cast<double>(snapshot.codec().rotated_dim()) / kUnit;
  const double streamed =
      std::max(2.5 * units, static_cast<double>(snapshot.codec().plane_bytes()) / kUnitBytes) + 3;
  in_order = std::min(streamed, 0.85 * units + 2 * streamed / static_cast<double>(queries)) / slice;
  at_random = kRandom * static_cast<double>((slices + 5) * kCacheLine + layout.rest_bytes()) /
              kUnitBytes / slice;
}

void Hunt::reset(const Target& target, size_t capacity, std::atomic<float>& shared, size_t slices) {
  target_ = &target;
  shared_ = &shared;
  best_.reset(capacity, shared.load(std::memory_order_relaxed));
  pending_.clear();
  waiting_ = tidy_at_ = rows_seen_ = signs_from_ = 0;
  units_ = slices;
  spent_on_signs_ = spent_on_candidates_ = 0;
}

Sieve Hunt::sieve(const Bound* bounds) {
  return {target_->sign_tables(), units_, bounds, target_->centres(), best_.threshold(), &pending_};
}

void Hunt::share_threshold() {
  const float known = shared_->load(std::memory_order_relaxed);
  // A lost update only costs a little time.
  if (known < best_.threshold()) shared_->store(best_.threshold(), std::memory_order_relaxed);
  best_.raise(known);
}

void Hunt::score_from(size_t first, RowScorer& scorer) {
  for (size_t i = first; i < pending_.size();) {
    scorer.clear();
    for (; i < pending_.size() && scorer.size() < RowScorer::kLot; ++i) {
      if (pending_[i].bound >= best_.threshold()) scorer.add(pending_[i].place);
    }
    scorer.score(*target_, best_);
  }
  pending_.resize(first);
}

void Hunt::drop_ruled_out(size_t first) {
  const float threshold = best_.threshold();
  size_t kept = first;
  for (size_t i = first; i < pending_.size(); ++i) {
    pending_[kept] = pending_[i];
    kept += pending_[i].bound >= threshold ? 1 : 0;
  }
  pending_.resize(kept);
}

void Hunt::digest(size_t rows, const Costs& costs, bool eager, RowScorer& scorer) {
  const float threshold = best_.threshold();
  auto promising =
      std::partition(pending_.begin() + static_cast<ptrdiff_t>(waiting_), pending_.end(),
                     [&](const Candidate& c) { return !(c.estimate >= threshold); });
  const auto enough = static_cast<ptrdiff_t>(round_up(std::min(best_.capacity(), rows) * 5 / 4, 4));
  if (pending_.end() - promising > enough) {
    std::ranges::nth_element(promising, pending_.end() - enough, pending_.end(), {},
                             &Candidate::bound);
    promising = pending_.end() - enough;
  }
  score_from(promising - pending_.begin(), scorer);
  share_threshold();
  if (best_.threshold() > threshold) drop_ruled_out(waiting_);
  adapt(rows, new_candidates(), costs);

  if (eager) score_from(waiting_, scorer);
  if (pending_.size() > tidy_at_) {
    drop_ruled_out(0);
    if (pending_.size() > kMaxWaiting / 2) score_from(0, scorer);
    tidy_at_ = 2 * pending_.size() + 256;
  }
  waiting_ = pending_.size();
}

// The share of rows that pass falls about as the cube of the slices read, so the total cost is
// least where the candidates take a third as long as the signs.
void Hunt::adapt(size_t rows, size_t survivors, const Costs& costs) {
  constexpr double kUp = 0.7;
  constexpr double kDown = 0.2;
  const size_t read = units();
  rows_seen_ += rows;
  if (read == 0 ||
      rows_seen_ < 1024 + 8 * std::min(best_.capacity(), rows_seen_) * (best_.full() ? 1 : 0))
    return;
  spent_on_signs_ += static_cast<double>(rows * read);
  spent_on_candidates_ += static_cast<double>(survivors) * costs.at_random;
  if (spent_on_signs_ + spent_on_candidates_ < 16 * costs.at_random)
    return;  // Too few to judge by.

  const double ratio = spent_on_candidates_ / spent_on_signs_;
  spent_on_signs_ = spent_on_candidates_ = 0;
  if (ratio < kDown) {
    units_ = std::max<size_t>(1, units_ - ceil_div(units_, ratio < kDown / 4 ? 4 : 8));
  } else if (ratio > kUp && units_ < costs.slices) {
    units_ = std::min(costs.slices, units_ + ceil_div(units_, ratio > 4 * kUp ? 2 : 5));
  } else if ((1 + ratio / 2) * static_cast<double>(read) > costs.in_order) {
    signs_from_ = 2 * rows_seen_;  // By then the threshold may have risen enough.
  }
}

void Hunt::finish(RowScorer& scorer) {
  share_threshold();
  score_from(0, scorer);
  waiting_ = 0;
}

}  // namespace rotaq::detail
