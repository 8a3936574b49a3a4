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

void partition_flat(Snapshot& snapshot, size_t first, size_t rows, const SettleLimits& limits) {
  std::vector<Segment>& segments = snapshot.segments;
  for (; first > 0; rows += segments[--first].live()) {
    const size_t before = segments[first - 1].live();
    if (before > kMergeRatio * rows || before + rows > limits.segment_rows) break;
  }
  const std::vector<Place> all = snapshot.live_places(first, segments.size());
  const std::span<const Place> older = std::span(all).first(all.size() - kFitRows);
  const size_t pieces = ceil_div(older.size(), limits.segment_rows);
  std::vector<Segment> replacements;
  for (size_t piece = 0; piece < pieces; ++piece) {
    const size_t begin = piece * older.size() / pieces;
    const size_t end = (piece + 1) * older.size() / pieces;
    replacements.push_back(partition(snapshot, older.subspan(begin, end - begin)));
  }
  replacements.push_back(gather(snapshot, std::span(all).last(kFitRows)));
  replace_from(first, std::move(replacements), segments);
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

  size_t first_flat = segments.size();
  size_t flat_rows = 0;
  while (first_flat > 0 && !segments[first_flat - 1].cells)
    flat_rows += segments[--first_flat].live();
  if (flat_rows >= kFitRows + limits.partition_rows / (first_flat == 0 ? 1 : 4)) {
    partition_flat(snapshot, first_flat, flat_rows, limits);
    release_free_memory();
  } else {
    merge_flat(snapshot, first_flat);
  }
}

}  // namespace rotaq::detail
