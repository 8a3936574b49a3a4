#include "index/clusters.h"

#include <algorithm>
#include <limits>
#include <span>

#include "base/parallel.h"
#include "simd/floats.h"

namespace rotaq::detail {
namespace {

Grouping by_point(std::span<const Nearest> nearest, size_t points) {
  return {nearest.size(), points, [&](size_t r) { return nearest[r].point; }};
}

std::vector<Nearest> assign(const ByteRows& rows, const Router& router) {
  constexpr size_t kRowsPerTask = 192;  // Enough to pay for reading the points.
  std::vector<Nearest> nearest(rows.size());
  parallel_ranges(rows.size(), kRowsPerTask, [&](size_t first, size_t size) {
    router.nearest(rows, first, size, &nearest[first]);
  });
  return nearest;
}

template <class Members>
void move_to_means(const ByteRows& rows, const Members& members, size_t count,
                   Strided<float> centroids) {
  parallel_ranges(count, 16, [&](size_t first, size_t size) {
    for (size_t c = first; c < first + size; ++c) rows.mean(members[c], centroids[c]);
  });
}

// The smallest clusters start again as halves of the largest, so that the sizes even out.
void even_out(std::vector<std::span<const uint32_t>>& members) {
  std::ranges::stable_sort(members, {}, [](const auto& span) { return span.size(); });
  for (size_t small = 0, large = members.size() - 1; small < large; ++small, --large) {
    const size_t size = members[large].size();
    if (8 * members[small].size() >= size) break;
    members[small] = members[large].first(size / 2);
    members[large] = members[large].subspan(size / 2);
  }
}

struct Schedule {
  size_t rows_per_centroid;  // At most.
  int steps;
};
constexpr Schedule kForRegions{48, 6};
constexpr Schedule kWithinRegion{128, 4};

// Lloyd's method.
void fit_centroids(const ByteRows& all, size_t count, Schedule schedule, Strided<float> centroids) {
  if (count == 0) return;
  std::vector<uint32_t> drawn(std::min(all.size(), count * schedule.rows_per_centroid));
  for (size_t i = 0; i < drawn.size(); ++i) drawn[i] = i * all.size() / drawn.size();
  const ByteRows rows = all.select(drawn);
  // A single row is a poor centroid for any other, so seeds only lean towards one.
  std::vector<float> middle(all.dims());
  all.mean(drawn, middle.data());
  for (size_t c = 0; c < count; ++c) {
    all.mean({&drawn[c * drawn.size() / count], 1}, centroids[c]);
    combine(0.3F, centroids[c], 0.7F, middle.data(), all.dims(), centroids[c]);
  }
  for (int step = 0; step < schedule.steps; ++step) {
    const Grouping groups = by_point(assign(rows, {centroids, count, rows.dims()}), count);
    std::vector<std::span<const uint32_t>> members(count);
    for (size_t c = 0; c < count; ++c) members[c] = groups[c];
    if (step + 1 < schedule.steps) even_out(members);
    move_to_means(rows, members, count, centroids);
  }
}

// Moves each of a region's rows to the nearest of the centroids around its middle.
void reassign(const ByteRows& rows, std::span<const uint32_t> region, const float* middle,
              const Router& all, std::span<Nearest> nearest) {
  constexpr size_t kAround = 1024;
  const size_t dims = rows.dims();
  ByteRows rounded;
  rounded.resize(1, dims);
  rounded.set(0, 1, middle);
  std::vector<float> closeness(round_up(all.size(), kPanelRows));
  all.products(rounded, {closeness.data(), 0});
  for (size_t c = 0; c < all.size(); ++c) closeness[c] -= all.half_square(c);
  // It may find a sixteenth more, which should not start another panel.
  const float bar =
      bar_for({closeness.data(), all.size()}, std::min(kAround - kAround / 16, all.size()));
  std::vector<uint32_t> numbers(all.size());
  numbers.resize(list_between(closeness.data(), all.size(), bar,
                              std::numeric_limits<float>::infinity(), numbers.data()));
  const std::vector<Nearest> found = assign(rows.select(region), all.select(numbers));
  for (size_t i = 0; i < region.size(); ++i) {
    nearest[region[i]] = {numbers[found[i].point], found[i].closeness};
  }
}

}  // namespace

// It divides the rows into regions, and each region into clusters. Then rows may cross borders,
// which makes the clusters about as good as if all had competed from the start.
Clusters find_clusters(const ByteRows& rows, size_t count) {
  constexpr size_t kMaxRegions = 2048;
  constexpr int kPasses = 2;
  const size_t dims = rows.dims();
  const size_t region_count = std::min(round_up(count / 2, kPanelRows), kMaxRegions);
  Buffer<float> middles(region_count * dims);
  fit_centroids(rows, region_count, kForRegions, {middles.data(), dims});
  const Grouping regions =
      by_point(assign(rows, {{middles.data(), dims}, region_count, dims}), region_count);

  Buffer<float> storage(count * dims);
  const Strided<float> centroids{storage.data(), dims};
  parallel_for(region_count, [&](size_t region) {
    const size_t first = regions.starts[region] * count / rows.size();
    const size_t end = regions.starts[region + 1] * count / rows.size();
    fit_centroids(rows.select(regions[region]), end - first, kWithinRegion,
                  centroids.rows_from(first));
  });

  std::vector<Nearest> nearest(rows.size());
  for (int pass = 1;; ++pass) {
    const Router all(centroids, count, dims);
    parallel_for(region_count, [&](size_t region) {
      reassign(rows, regions[region], &middles[region * dims], all, nearest);
    });
    Grouping members = by_point(nearest, count);
    move_to_means(rows, members, count, centroids);
    if (pass == kPasses) return {std::move(storage), std::move(members)};
  }
}

}  // namespace rotaq::detail
