#include "index/hunt.h"

#include <algorithm>
#include <cmath>

namespace rotaq::detail {
namespace {

// Past this many waiting candidates, a hunt scores them, so that its memory stays small.
constexpr size_t kMaxWaiting = 1 << 14;

}  // namespace

void Hunt::reset(const Target& target, size_t capacity, std::atomic<float>& shared) {
  target_ = &target;
  centres_ = target.centres();
  shared_ = &shared;
  best_.reset(capacity, shared.load(std::memory_order_relaxed));
  pending_.clear();
  haste_ = 0;
  waiting_ = tidy_at_ = rows_seen_ = digest_at_ = signs_from_ = 0;
  for (const SignKernel kernel : {kWeights, kCounts}) {
    const std::vector<Bound>& bounds = target.sign_bounds(kernel);
    dials_[kernel] = {bounds.size(),
                      target.signs(kernel),
                      bounds.data(),
                      0,
                      0,
                      static_cast<double>(bounds.size())};
  }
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

void Hunt::score_promising(RowScorer& scorer) {
  const float threshold = best_.threshold();
  auto promising =
      std::partition(pending_.begin() + static_cast<ptrdiff_t>(waiting_), pending_.end(),
                     [&](const Candidate& c) { return !(c.estimate >= threshold); });
  const auto enough = static_cast<ptrdiff_t>(round_up(best_.capacity() * 5 / 4, 4));
  if (pending_.end() - promising > enough) {
    std::ranges::nth_element(promising, pending_.end() - enough, pending_.end(), {},
                             &Candidate::bound);
    promising = pending_.end() - enough;
  }
  score_from(promising - pending_.begin(), scorer);
  share_threshold();
  if (best_.threshold() > threshold) drop_ruled_out(waiting_);
}

void Hunt::digest(const Costs& costs, bool eager, RowScorer& scorer) {
  score_promising(scorer);
  if (wants(costs.kernel)) adapt(costs);
  if (eager) score_from(waiting_, scorer);
  if (pending_.size() > tidy_at_) {
    drop_ruled_out(0);
    if (pending_.size() > kMaxWaiting / 2) score_from(0, scorer);
    tidy_at_ = 2 * pending_.size() + 256;
  }
  waiting_ = pending_.size();
  digest_at_ = rows_seen_ + std::min<size_t>(rows_seen_, 4096);
}

// The share of rows that pass falls about as the cube of the depth, so the total cost is least
// where the candidates take a third as long as the signs.
void Hunt::adapt(const Costs& costs) {
  constexpr double kBestRatio = 0.4;
  Dial& dial = dials_[costs.kernel];
  if (rows_seen_ < 1024 + 8 * (best_.full() ? best_.capacity() : 0)) {
    dial.rows = 0;  // The threshold is still far from its last value.
    return;
  }
  dial.survivors += new_candidates();
  const auto rows = static_cast<double>(dial.rows);
  const double on_signs = rows * static_cast<double>(dial.depth) * costs.per_depth;
  const double on_candidates = static_cast<double>(dial.survivors) * costs.at_random;
  if (on_signs + on_candidates < 16 * costs.at_random) return;  // Too few to judge by.
  dial.rows = dial.survivors = 0;

  const size_t deepest = target_->sign_bounds(costs.kernel).size();
  // Early on, a later threshold rules out most of the candidates.
  const double scored = static_cast<double>(rows_seen_) / static_cast<double>(rows_seen_ + 8192);
  const double excess = (on_signs + on_candidates * scored) / (rows * costs.in_order);
  if (dial.depth == deepest && excess > 1) {
    // By then the threshold may have risen enough.
    signs_from_ = rows_seen_ * static_cast<size_t>(std::min(4 * excess, 16.0));
  }
  const double ratio = (on_candidates + costs.at_random / 2) / (kBestRatio * on_signs);
  dial.ideal = std::clamp(dial.ideal * std::clamp(std::sqrt(std::sqrt(ratio)), 0.65, 1.5), 1.0,
                          static_cast<double>(deepest));
  dial.depth = static_cast<size_t>(std::lround(dial.ideal));
}

void Hunt::finish(RowScorer& scorer) {
  share_threshold();
  score_from(0, scorer);
  waiting_ = 0;
}

}  // namespace rotaq::detail
