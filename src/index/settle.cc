#include "index/settle.h"

#include <algorithm>
#include <span>
#include <utility>

#include "index/centre_fit.h"
#include "index/partition.h"
#include "index/rewrite.h"

namespace rotaq::detail {
namespace {

// A segment joins those after it when they have half its rows.
constexpr size_t kMergeRatio = 2;

void replace_from(size_t first, std::vector<Segment> replacements, std::vector<Segment>& segments) {
  segments.resize(first);
  for (Segment& segment : replacements) segments.push_back(std::move(segment));
}

// Makes equal pieces of at most `piece_rows` from the segments from `first` on. The newest rows
// stay in their order, if the next fit of centres will look at them.
void rebuild_from(size_t first, size_t piece_rows,
                  Segment (*build)(const Snapshot&, std::span<const Place>), Snapshot& snapshot) {
  const std::vector<Place> all = snapshot.live_places(first, snapshot.segments.size());
  const size_t newest = rows_awaiting_fit(snapshot);
  const std::span<const Place> older = std::span(all).first(all.size() - newest);
  const size_t pieces = ceil_div(older.size(), piece_rows);
  std::vector<Segment> replacements;
  for (size_t piece = 0; piece < pieces; ++piece) {
    const size_t begin = piece * older.size() / pieces;
    const size_t end = (piece + 1) * older.size() / pieces;
    replacements.push_back(build(snapshot, older.subspan(begin, end - begin)));
  }
  if (newest > 0) replacements.push_back(gather(snapshot, std::span(all).last(newest)));
  replace_from(first, std::move(replacements), snapshot.segments);
}

void partition_flat(Snapshot& snapshot, size_t first, size_t rows, const SettleLimits& limits) {
  const std::vector<Segment>& segments = snapshot.segments;
  for (; first > 0; rows += segments[--first].live()) {
    const size_t before = segments[first - 1].live();
    if (before > kMergeRatio * rows || before + rows > limits.segment_rows) break;
  }
  rebuild_from(first, limits.segment_rows, partition, snapshot);
  release_free_memory();
}

// The longer the rows, the smaller the share of their signs that rules most of them out, and the
// later partitions pay for the time that they take to form.
size_t least_partitioned(const Snapshot& snapshot, const SettleLimits& limits) {
  constexpr size_t kLongRow = 1536;
  return limits.partition_rows *
         std::clamp(snapshot.codec().rotated_dim(), kLongRow / 4, kLongRow) / kLongRow;
}

// The order serves the sign kernels, and says nothing unless there are several centres.
bool sorting_pays(const Snapshot& snapshot) {
  return !snapshot.partitioned() && snapshot.layout().slice_count() > 0 &&
         snapshot.centres->size() > 8;
}

// Sorted segments that have dwindled join in. Pieces are small enough for ids of two bytes.
void sort_flat(Snapshot& snapshot, size_t first_unsorted, const SettleLimits& limits) {
  size_t first = 0;
  while (first < first_unsorted && 4 * snapshot.segments[first].live() > limits.sort_rows) ++first;
  rebuild_from(first, 2 * limits.sort_rows, sort_by_centre, snapshot);
}

// The position of the last run of segments that fit, and their rows.
template <class Fits>
std::pair<size_t, size_t> last_run(const std::vector<Segment>& segments, const Fits& fits) {
  size_t first = segments.size();
  size_t rows = 0;
  while (first > 0 && fits(segments[first - 1])) rows += segments[--first].live();
  return {first, rows};
}

void merge_flat(Snapshot& snapshot, size_t first_flat) {
  std::vector<Segment>& segments = snapshot.segments;
  size_t first = segments.size();
  size_t after = 0;
  for (size_t s = segments.size(); s-- > first_flat; after += segments[s].live()) {
    if (segments[s].live() <= kMergeRatio * after) first = s;
  }
  if (first == segments.size()) return;
  const std::vector<Place> places = snapshot.live_places(first, segments.size());
  replace_from(first, {gather(snapshot, places, places.size() + kBlockRows)}, segments);
}

}  // namespace

void settle(Snapshot& snapshot, const SettleLimits& limits) {
  std::vector<Segment>& segments = snapshot.segments;
  std::erase_if(segments, [](const Segment& segment) { return segment.live() == 0; });
  for (size_t s = 0; s < segments.size(); ++s) {
    if (4 * segments[s].removed > segments[s].rows) segments[s] = compact(snapshot, s);
  }

  const auto [first_flat, flat_rows] = last_run(segments, [](auto& s) { return !s.cells; });
  const auto [first_unsorted, unsorted_rows] =
      last_run(segments, [](auto& s) { return !s.cells && !s.sorted; });
  if (flat_rows >= kFitRows + least_partitioned(snapshot, limits) / (first_flat == 0 ? 1 : 4)) {
    partition_flat(snapshot, first_flat, flat_rows, limits);
  } else if (unsorted_rows >= kFitRows + limits.sort_rows && sorting_pays(snapshot)) {
    sort_flat(snapshot, first_unsorted, limits);
  } else {
    merge_flat(snapshot, first_unsorted);
  }
}

}  // namespace rotaq::detail
