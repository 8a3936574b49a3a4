#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "codec/intake.h"
#include "index/filter.h"
#include "index/hunt.h"
#include "index/probe.h"
#include "index/sweeper.h"
#include "index/target.h"

namespace rotaq::detail {

// What a search asks for.
struct Quest {
  const Snapshot& snapshot;
  const Filter& filter;
  const SearchOptions& options;
  size_t k;
  std::optional<float> threshold;  // For a range search, in the metric's terms.
};

// A group of queries that go over the rows together, so that they share each read of memory. With
// several lanes, that many threads divide the rows between them.
class Party {
 public:
  Party(const Quest& quest, size_t lanes);

  // Finds the rows for queries `first` to `first + count - 1`. It reuses its memory.
  void run(Intake& queries, size_t first, size_t count);
  // The result for query first + q, best first, in the metric's scores.
  void take(size_t q, std::vector<Hit>& hits);

 private:
  // Some rows, and the queries that want them: members_[first_member] and so on.
  struct Job {
    size_t first_range;
    size_t ranges;
    size_t first_member;
    size_t members;
    size_t rows;
  };

  struct Lane {
    Sweeper sweeper;
    std::vector<Hunt> hunts;
    std::vector<Hunt*> members;
  };

  void prepare(Intake& queries, size_t first);
  void set_caution(size_t q, double caution);
  void add_job(Range range, std::span<const uint32_t> members);
  void add_segments(size_t first);
  // Returns whether any query wants more cells.
  bool add_cells();
  void run_jobs();
  // Calls work(lane) on all threads, and then gathers the best rows in the first lane.
  template <class Work>
  void on_each_lane(const Work& work);

  const Quest& quest_;
  CellMap cells_;
  bool probing_;
  float deviations_;       // The usual margin of a bound,
  float most_deviations_;  // and that in the first cells.
  size_t count_ = 0;
  std::vector<Target> targets_;
  std::deque<std::atomic<float>> thresholds_;
  std::vector<Lane> lanes_;
  std::vector<Probe> probes_;
  Buffer<float> promises_;

  std::vector<Job> jobs_;
  std::vector<Range> ranges_;
  std::vector<uint32_t> members_;
};

}  // namespace rotaq::detail
