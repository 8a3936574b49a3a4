#include "index/party.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/parallel.h"
#include "index/grouping.h"

namespace rotaq::detail {
namespace {

// A row at the very edge of the best k is lost with the probability of this many standard
// deviations, 0.6%, and better rows far less often.
float deviations_for(double effort) {
  constexpr double kDeviations = 2.5;
  return static_cast<float>(std::clamp(kDeviations + 0.4 * std::log(effort), 0.5, 8.0));
}

// How many of the sign kernels a party prepares for. Counts cost each query some time whatever the
// rows, and in that time a small index is multiplied whole.
size_t sign_kernels_for(const Quest& quest, size_t queries) {
  constexpr double kCyclesToCount = 65'000;
  const Costs costs(quest.snapshot, queries);
  const bool small = static_cast<double>(quest.filter.count()) * costs.in_order < kCyclesToCount;
  return quest.options.exhaustive || (small && costs.kernel == kCounts) ? 0 : costs.kernel + 1;
}

// Fewer rows than this are quicker to score than to choose among.
constexpr size_t kMinProbedRows = 4096;

}  // namespace

Party::Party(const Quest& quest, size_t lanes)
    : quest_(quest),
      cells_(quest.snapshot),
      probing_(cells_.size() > 0 && !quest.options.exhaustive &&
               quest.filter.count() > kMinProbedRows),
      deviations_(deviations_for(quest.options.effort)),
      most_deviations_(probing_ && !cells_.tiled() ? std::max(deviations_ + 0.5F, 2.5F)
                                                   : deviations_) {
  lanes_.reserve(lanes);
  while (lanes_.size() < lanes) lanes_.push_back({{quest.snapshot, quest.filter}, {}, {}});
}

void Party::prepare(Intake& queries, size_t first) {
  const Snapshot& snapshot = quest_.snapshot;
  targets_.resize(count_);
  thresholds_.resize(count_);
  const size_t kernels = sign_kernels_for(quest_, count_);
  for (size_t done = 0; done < count_; done += kEncodeRows) {
    const size_t count = std::min(kEncodeRows, count_ - done);
    const Strided<float> rotated = queries.rotate(first + done, count);
    for (size_t r = 0; r < count; ++r) {
      Target& target = targets_[done + r];
      target.assign(snapshot, rotated[r], queries.length(r), most_deviations_, kernels);
      thresholds_[done + r] = quest_.threshold ? target.floor_for(*quest_.threshold)
                                               : -std::numeric_limits<float>::infinity();
    }
  }
  const size_t capacity =
      probing_ && !cells_.tiled() ? std::max(quest_.k, Probe::kMinHits) : quest_.k;
  for (Lane& lane : lanes_) {
    lane.hunts.resize(count_);
    for (size_t q = 0; q < count_; ++q) lane.hunts[q].reset(targets_[q], capacity, thresholds_[q]);
  }
  if (!probing_) return;
  const Strided<float> promises{at_least(promises_, count_ * cells_.size()), cells_.size()};
  cells_.rate(targets_, promises);
  probes_.resize(count_);
  for (size_t q = 0; q < count_; ++q)
    probes_[q].reset({promises[q], cells_.size()}, quest_.options.effort);
}

template <class Work>
void Party::on_each_lane(const Work& work) {
  parallel_for(lanes_.size(), [&](size_t number) { work(lanes_[number]); });
  for (Lane& lane : std::span(lanes_).subspan(1)) {
    for (size_t q = 0; q < count_; ++q) lanes_.front().hunts[q].best().absorb(lane.hunts[q].best());
  }
}

void Party::run(Intake& queries, size_t first, size_t count) {
  count_ = count;
  prepare(queries, first);
  // The likeliest cells come first, since they set a high threshold for all the rest.
  while (probing_ && add_cells()) run_jobs();
  for (size_t q = 0; q < count_; ++q) set_caution(q, 0);
  add_segments(probing_ ? cells_.segments() : 0);
  run_jobs();
  on_each_lane([](Lane& lane) {
    for (Hunt& hunt : lane.hunts) hunt.finish(lane.sweeper.scorer());
  });
}

void Party::add_job(Range range, std::span<const uint32_t> members) {
  // Short enough to share out evenly, and long enough that prefetching pays.
  const size_t longest =
      lanes_.size() == 1
          ? size_t{1} << 18
          : std::clamp<size_t>(std::bit_floor(quest_.filter.count() / (8 * lanes_.size()) + 1), 256,
                               4096);
  while (range.first < range.end) {
    const auto end = static_cast<uint32_t>(std::min<size_t>(range.end, range.first + longest));
    Job* last = jobs_.empty() ? nullptr : &jobs_.back();
    if (last == nullptr || !std::ranges::equal(members, std::span(members_).subspan(
                                                            last->first_member, last->members))) {
      last = &jobs_.emplace_back(Job{ranges_.size(), 0, members_.size(), members.size(), 0});
      members_.insert(members_.end(), members.begin(), members.end());
    } else if (last->rows >= longest) {
      last = &jobs_.emplace_back(Job{ranges_.size(), 0, last->first_member, last->members, 0});
    }
    if (last->ranges > 0 && ranges_.back().segment == range.segment &&
        ranges_.back().end == range.first) {
      ranges_.back().end = end;
    } else {
      ranges_.push_back({range.segment, range.first, end});
      ++last->ranges;
    }
    last->rows += end - range.first;
    range.first = end;
  }
}

void Party::add_segments(size_t first) {
  std::vector<uint32_t> everyone(count_);
  std::iota(everyone.begin(), everyone.end(), 0);
  for (auto s = static_cast<uint32_t>(first); s < quest_.snapshot.segments.size(); ++s) {
    add_job({s, 0, static_cast<uint32_t>(quest_.snapshot.segments[s].rows)}, everyone);
  }
}

void Party::set_caution(size_t q, double caution) {
  const double deviations = deviations_ + caution;
  const auto haste = static_cast<float>(std::clamp(1 - deviations / most_deviations_, 0.0, 1.0));
  for (Lane& lane : lanes_) lane.hunts[q].hasten(haste);
}

bool Party::add_cells() {
  std::vector<uint32_t> cells;
  std::vector<uint32_t> visitors;
  for (uint32_t q = 0; q < count_; ++q) {
    const std::span<const uint32_t> chosen =
        probes_[q].next(cells_, lanes_.front().hunts[q].best());
    set_caution(q, probes_[q].caution());
    cells.insert(cells.end(), chosen.begin(), chosen.end());
    visitors.resize(cells.size(), q);
  }
  if (count_ == 1) {
    for (const uint32_t cell : cells) add_job(cells_.range(cell), {visitors.data(), 1});
    return !cells.empty();
  }
  const Grouping visits(cells.size(), cells_.size(), [&](size_t i) { return cells[i]; });
  visitors = visits.arrange<uint32_t>(visitors);
  for (uint32_t cell = 0; cell < cells_.size(); ++cell) {
    if (visits[cell].empty()) continue;
    add_job(cells_.range(cell),
            std::span(visitors).subspan(visits.starts[cell], visits[cell].size()));
  }
  return !cells.empty();
}

void Party::run_jobs() {
  TaskQueue queue(jobs_.size());
  on_each_lane([&](Lane& lane) {
    queue.drain([&](size_t index) {
      const Job& job = jobs_[index];
      lane.members.clear();
      for (const uint32_t q : std::span(members_).subspan(job.first_member, job.members)) {
        lane.members.push_back(&lane.hunts[q]);
      }
      lane.sweeper.sweep(std::span(ranges_).subspan(job.first_range, job.ranges), lane.members);
    });
    for (Hunt& hunt : lane.hunts) hunt.score_promising(lane.sweeper.scorer());
  });
  queue.rethrow_failure();
  jobs_.clear();
  ranges_.clear();
  members_.clear();
}

void Party::take(size_t q, std::vector<Hit>& hits) {
  const std::vector<Hit>& best = lanes_.front().hunts[q].best().sorted();
  const bool distances = quest_.snapshot.metric() == Metric::l2;
  hits.reserve(std::min(quest_.k, best.size()));
  for (const Hit& hit : std::span(best).first(std::min(quest_.k, best.size()))) {
    const float score = targets_[q].outer_score(hit.score);
    if (quest_.threshold && (distances ? score > *quest_.threshold : score < *quest_.threshold))
      break;
    hits.push_back({score, hit.place});
  }
}

}  // namespace rotaq::detail
