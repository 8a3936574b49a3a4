#include "index/search.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <utility>

#include "base/parallel.h"
#include "index/party.h"
#include "index/rerank.h"
#include "index/rewrite.h"

namespace rotaq::detail {
namespace {

// Threads divide the rows only if there are too few queries to divide, and enough rows to pay for
// the threads' meeting.
size_t lanes_for(const Quest& quest, size_t queries) {
  constexpr size_t kBytesPerLane = size_t{512} << 10;
  if (queries >= 8 * num_threads()) return 1;
  const size_t bytes = quest.filter.count() * quest.snapshot.codec().plane_bytes();
  const size_t lanes = std::clamp<size_t>(bytes / kBytesPerLane, 1, num_threads());
  return lanes < std::min(queries, num_threads()) ? 1 : lanes;
}

// Larger parties share more of each read, which counts most where each query visits only some
// cells. But the queries must fit in memory, and their best rows in the cache.
size_t party_size(const Quest& quest, size_t queries) {
  const size_t most = quest.snapshot.partitioned() ? 1024 : 256;
  const size_t by_hits = quest.threshold ? most : std::max<size_t>(65536 / quest.k, 64);
  const size_t by_memory = (size_t{1} << 22) / quest.snapshot.codec().rotated_dim();
  const size_t largest = std::clamp<size_t>(std::min(by_hits, by_memory), 16, most);
  const size_t parties = round_up(ceil_div(queries, largest), num_threads());
  return std::max<size_t>(1, ceil_div(queries, std::max<size_t>(parties, 1)));
}

Results run(const Quest& quest, const Rows& queries, const Wording& wording) {
  const size_t lanes = lanes_for(quest, queries.count);
  std::vector<std::vector<Hit>> hits(queries.count);
  std::atomic<size_t> total = 0;
  parallel_ranges(
      queries.count,
      lanes > 1 ? std::max<size_t>(queries.count, 1) : party_size(quest, queries.count),
      [&] {
        return std::pair(Party(quest, lanes),
                         Intake(quest.snapshot.codec().rotator(), queries, wording));
      },
      [&](size_t first, size_t count, auto& state) {
        state.first.run(state.second, first, count);
        for (size_t q = first; q < first + count; ++q) {
          state.first.take(q - first, hits[q]);
          require((total += hits[q].size()) <= kMaxResults, wording.operation, ": more than ",
                  kMaxResults, " rows match; use a tighter threshold or fewer queries");
        }
      });

  Results results{{0}, {}, empty_keys(quest.snapshot.id_type)};
  results.offsets.reserve(queries.count + 1);
  results.scores.reserve(total);
  reserve(results.ids, total);
  for (const std::vector<Hit>& found : hits) {
    for (const Hit& hit : found) {
      results.scores.push_back(hit.score);
      push_back(results.ids, quest.snapshot.id(hit.place));
    }
    results.offsets.push_back(results.scores.size());
  }
  return results;
}

Results find(const Snapshot& snapshot, const Rows& queries, size_t k,
             std::optional<float> threshold, const SearchOptions& options, const Wording& wording) {
  check_shape(queries, snapshot.codec().dim(), wording);
  require(options.effort > 0 && std::isfinite(options.effort), wording.operation,
          ": effort must be a number above 0, got ", options.effort);
  const Filter filter(snapshot, options, wording.operation);
  // For many queries it pays to copy the few rows that match into blocks of their own.
  constexpr size_t kMaxCopiedBytes = size_t{128} << 20;
  if (filter.active() && queries.count >= 8 && 4 * filter.count() < snapshot.size() &&
      4 * filter.count() / queries.count * 32 < snapshot.size() &&
      snapshot.layout().bytes_for(filter.count()) < kMaxCopiedBytes) {
    Snapshot narrow = snapshot;
    narrow.segments = {gather(snapshot, filter.places(snapshot))};
    return run({narrow, Filter(narrow, {}, wording.operation), options, k, threshold}, queries,
               wording);
  }
  return run({snapshot, filter, options, k, threshold}, queries, wording);
}

}  // namespace

Results search(const Snapshot& snapshot, const Rows& queries, size_t k,
               const SearchOptions& options) {
  const Wording wording{"Index.search", "query"};
  require(k >= 1, wording.operation, ": k must be at least 1, got ", k);
  require(k <= kMaxResults / std::max<size_t>(queries.count, 1), wording.operation,
          ": k times the number of queries must be at most ", kMaxResults, ", got ", k, " x ",
          queries.count);
  if (std::holds_alternative<std::monostate>(options.rerank)) {
    return find(snapshot, queries, k, std::nullopt, options, wording);
  }
  const size_t shortlist =
      std::min(shortlist_size(k, snapshot.schema->options.bits, options.effort),
               kMaxResults / std::max<size_t>(queries.count, 1));
  return rerank(find(snapshot, queries, shortlist, std::nullopt, options, wording), queries, k,
                snapshot.metric(), options.rerank);
}

Results range_search(const Snapshot& snapshot, const Rows& queries, float threshold,
                     const SearchOptions& options) {
  const Wording wording{"Index.range_search", "query"};
  require(!std::isnan(threshold), wording.operation, ": the threshold is NaN");
  require(std::holds_alternative<std::monostate>(options.rerank), wording.operation,
          ": only search can rerank");
  return find(snapshot, queries, kMaxResults + 1, threshold, options, wording);
}

}  // namespace rotaq::detail
