#pragma once

#include <atomic>
#include <cstddef>
#include <vector>

#include "index/best.h"
#include "index/row_scorer.h"
#include "index/sieve.h"
#include "index/target.h"

namespace rotaq::detail {

// What the ways to look at one row cost, where reading one slice of its signs costs 1.
struct Costs {
  // For a sweep that serves this many queries at once.
  Costs(const Snapshot& snapshot, size_t queries);

  size_t slices;
  double in_order;   // Without signs.
  double at_random;  // Scoring a candidate.
};

// One thread's search for one query: the best rows so far, the candidates that still wait for their
// score, and how many signs it pays to read.
class Hunt {
 public:
  // `shared` carries the threshold between the threads that hunt for the same query. With `slices`
  // zero it never reads signs. It reuses its memory.
  void reset(const Target& target, size_t capacity, std::atomic<float>& shared, size_t slices);

  [[nodiscard]] const Target& target() const { return *target_; }
  [[nodiscard]] Best& best() { return best_; }
  [[nodiscard]] size_t rows_seen() const { return rows_seen_; }
  // How many slices to read of the next rows; zero to do without signs.
  [[nodiscard]] size_t units() const { return rows_seen_ < signs_from_ ? 0 : units_; }
  [[nodiscard]] Sieve sieve(const Bound* bounds);
  [[nodiscard]] size_t new_candidates() const { return pending_.size() - waiting_; }

  // Follows each step of a sweep over `rows` rows. It scores the most promising new candidates,
  // which raises the threshold. Unless `eager`, the others wait, since a later threshold will rule
  // out most.
  void digest(size_t rows, const Costs& costs, bool eager, RowScorer& scorer);
  // Scores all that wait.
  void finish(RowScorer& scorer);

 private:
  void share_threshold();
  // Scores the candidates from `first` on that the threshold leaves, and drops them all.
  void score_from(size_t first, RowScorer& scorer);
  void drop_ruled_out(size_t first);
  void adapt(size_t rows, size_t survivors, const Costs& costs);

  const Target* target_ = nullptr;
  std::atomic<float>* shared_ = nullptr;
  Best best_;
  std::vector<Candidate> pending_;
  size_t waiting_ = 0;  // Those of `pending_` that are from earlier steps.
  size_t tidy_at_ = 0;

  size_t rows_seen_ = 0;
  size_t units_ = 0;
  size_t signs_from_ = 0;
  double spent_on_signs_ = 0;  // These two are since `units_` was last judged.
  double spent_on_candidates_ = 0;
};

}  // namespace rotaq::detail
