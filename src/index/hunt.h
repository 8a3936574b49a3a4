#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <vector>

#include "index/best.h"
#include "index/costs.h"
#include "index/row_scorer.h"
#include "index/sieve.h"
#include "index/target.h"

namespace rotaq::detail {

// One thread's search for one query: the best rows so far, the candidates that still wait for their
// score, and how many signs it pays to read.
class Hunt {
 public:
  // `shared` carries the threshold between the threads that hunt for the same query. It reuses its
  // memory.
  void reset(const Target& target, size_t capacity, std::atomic<float>& shared);

  [[nodiscard]] const Target& target() const { return *target_; }
  [[nodiscard]] Best& best() { return best_; }
  [[nodiscard]] size_t rows_seen() const { return rows_seen_; }
  [[nodiscard]] size_t new_candidates() const { return pending_.size() - waiting_; }

  // From now on, bounds from signs give up this share of their margin.
  void hasten(float share) { haste_ = share; }
  // Whether the next rows should go through this kernel.
  [[nodiscard]] bool wants(SignKernel kernel) const {
    return dials_[kernel].depth > 0 && rows_seen_ >= signs_from_;
  }
  [[nodiscard]] Sieve sign_sieve(SignKernel kernel) {
    const Dial& dial = dials_[kernel];
    return {dial.query,
            static_cast<uint32_t>(dial.depth),
            dial.bounds[dial.depth - 1].hasty(haste_),
            centres_,
            best_.threshold(),
            &pending_};
  }
  [[nodiscard]] Sieve panel_sieve() {
    return {target_->panel_bounds(), 0, {}, centres_, best_.threshold(), &pending_};
  }

  // Follows each step of a sweep over `rows` rows, and digests when enough has gathered.
  void advance(size_t rows, const Costs& costs, bool eager, RowScorer& scorer) {
    if (wants(costs.kernel)) dials_[costs.kernel].rows += rows;
    rows_seen_ += rows;
    if (eager || rows_seen_ >= digest_at_ || new_candidates() > 64) digest(costs, eager, scorer);
  }
  // Scores the most promising new candidates, which raises the threshold. The others wait, since a
  // later threshold will rule out most.
  void score_promising(RowScorer& scorer);
  // Scores all that wait.
  void finish(RowScorer& scorer);

 private:
  // How deep one kernel goes.
  struct Dial {
    size_t depth = 0;
    const void* query = nullptr;
    const Bound* bounds = nullptr;
    size_t rows = 0;  // These two are since the depth was last set.
    size_t survivors = 0;
    double ideal = 0;  // The depth before rounding.
  };

  // If `eager`, no new candidate waits.
  void digest(const Costs& costs, bool eager, RowScorer& scorer);
  void share_threshold();
  // Scores the candidates from `first` on that the threshold leaves, and drops them all.
  void score_from(size_t first, RowScorer& scorer);
  void drop_ruled_out(size_t first);
  void adapt(const Costs& costs);

  std::vector<Candidate> pending_;
  size_t waiting_ = 0;  // Those of `pending_` that earlier digests have seen.
  size_t rows_seen_ = 0;
  size_t digest_at_ = 0;
  size_t signs_from_ = 0;
  float haste_ = 0;
  const float* centres_ = nullptr;
  Best best_;
  std::array<Dial, kSignKernels> dials_;

  size_t tidy_at_ = 0;
  const Target* target_ = nullptr;
  std::atomic<float>* shared_ = nullptr;
};

}  // namespace rotaq::detail
