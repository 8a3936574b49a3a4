#include "index/partition.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/parallel.h"
#include "base/random.h"
#include "index/grouping.h"
#include "index/rewrite.h"
#include "simd/floats.h"

namespace rotaq::detail {
namespace {

constexpr size_t kRange = 192;  // Rows a task: enough to pay for reading the centroids.
constexpr size_t kSamplePerCell = 40;
constexpr int kSteps = 6;
// Routing by more coordinates than this costs more than it gains.
constexpr size_t kMaxRouteDims = 1024;

Grouping by_cell(std::span<const Nearest> nearest, size_t cells) {
  return {nearest.size(), cells, [&](size_t r) { return nearest[r].point; }};
}

// Calls use(first, count, decoded rows, scratch) on all threads.
template <class Use>
void for_decoded(const Snapshot& snapshot, std::span<const Place> places, size_t dims,
                 const Use& use) {
  parallel_ranges(
      places.size(), kRange, [&] { return std::pair(RowDecoder(snapshot), ByteRows()); },
      [&](size_t first, size_t count, auto& state) {
        use(first, count, state.first.rows(places.subspan(first, count), dims), state.second);
      });
}

std::vector<Place> draw(std::span<const Place> places, size_t count, Random& random) {
  std::vector<Place> drawn(count);
  for (size_t i = 0; i < count; ++i) {
    const size_t begin = i * places.size() / count;
    const size_t end = (i + 1) * places.size() / count;
    drawn[i] = places[begin + random.below(static_cast<uint32_t>(end - begin))];
  }
  return drawn;
}

Router fit_centroids(const Snapshot& snapshot, std::span<const Place> places, size_t cells,
                     size_t dims) {
  Random random(snapshot.schema->options.seed, 100);
  std::vector<float> origin(dims);
  const std::vector<Place> few = draw(places, 256, random);
  RowDecoder decoder(snapshot);
  const Strided<float> decoded = decoder.rows(few, dims);
  for (size_t r = 0; r < few.size(); ++r) {
    combine(1, origin.data(), 1.0F / static_cast<float>(few.size()), decoded[r], dims,
            origin.data());
  }

  const std::vector<Place> sample =
      draw(places, std::min(places.size(), cells * kSamplePerCell), random);
  ByteRows rows;
  rows.resize(sample.size(), dims);
  for_decoded(snapshot, sample, dims,
              [&](size_t first, size_t count, Strided<float> values, auto&) {
                for (size_t r = 0; r < count; ++r) rows.set(first + r, 1, values[r], origin);
              });

  Buffer<float> storage(cells * dims);
  const Strided<float> centroids{storage.data(), dims};
  const auto set_to_mean = [&](size_t cell, std::span<const uint32_t> members, float pull) {
    std::vector<float> row(dims);
    std::ranges::copy(origin, centroids[cell]);
    for (const uint32_t r : members) {
      to_floats(rows.weights()[r].values, Scalar::int8, dims, row.data());
      const float gain = pull * rows.gains()[r] / static_cast<float>(members.size());
      combine(1, centroids[cell], gain, row.data(), dims, centroids[cell]);
    }
  };
  for (size_t cell = 0; cell < cells; ++cell) {
    const auto seed = static_cast<uint32_t>(cell * sample.size() / cells);
    set_to_mean(cell, {&seed, 1}, 0.5F);
  }

  std::vector<Nearest> nearest(sample.size());
  for (int step = 0; step < kSteps; ++step) {
    const Router router(centroids, cells, origin);
    parallel_ranges(sample.size(), kRange, [&](size_t first, size_t count) {
      router.nearest(rows, first, count, &nearest[first]);
    });
    // The smallest cells start again as halves of the largest, so that the sizes even out.
    const Grouping groups = by_cell(nearest, cells);
    std::vector<std::span<const uint32_t>> members(cells);
    for (size_t cell = 0; cell < cells; ++cell) members[cell] = groups[cell];
    std::ranges::stable_sort(members, {}, [](const auto& span) { return span.size(); });
    for (size_t small = 0, large = cells - 1; small < large && step + 1 < kSteps;
         ++small, --large) {
      const size_t size = members[large].size();
      if (8 * members[small].size() >= size) break;
      members[small] = members[large].first(size / 2);
      members[large] = members[large].subspan(size / 2);
    }
    parallel_ranges(cells, 16, [&](size_t first, size_t count) {
      for (size_t cell = first; cell < first + count; ++cell) set_to_mean(cell, members[cell], 1);
    });
  }
  return {centroids, cells, origin};
}

}  // namespace

Segment partition(const Snapshot& snapshot, std::span<const Place> places) {
  const size_t dims = std::min(snapshot.codec().rotated_dim(), kMaxRouteDims);
  const size_t count = round_up(static_cast<size_t>(std::sqrt(places.size())), kPanelRows);
  auto cells = std::make_shared<Cells>();
  cells->centroids = fit_centroids(snapshot, places, count, dims);
  const Router& router = cells->centroids;

  // After routing, each row's closeness is replaced with its squared distance.
  std::vector<Nearest> nearest(places.size());
  for_decoded(snapshot, places, dims,
              [&](size_t first, size_t rows, Strided<float> values, ByteRows& bytes) {
                bytes.resize(rows, dims);
                for (size_t r = 0; r < rows; ++r) {
                  combine(1, values[r], -1, router.origin().data(), dims, values[r]);
                  bytes.set(r, 1, values[r], {});
                }
                router.nearest(bytes, 0, rows, &nearest[first]);
                for (size_t r = 0; r < rows; ++r) {
                  float& closeness = nearest[first + r].closeness;
                  closeness = std::max(0.0F, dot(values[r], values[r], dims) - 2 * closeness);
                }
              });

  const Grouping groups = by_cell(nearest, count);
  cells->starts = groups.starts;
  for (size_t cell = 0; cell < count; ++cell) {
    double squares = 0;
    for (const uint32_t r : groups[cell]) squares += nearest[r].closeness;
    const auto size = static_cast<double>(std::max<size_t>(groups[cell].size(), 1));
    cells->radii.push_back(static_cast<float>(std::sqrt(squares / size)));
  }
  Segment segment = gather(snapshot, groups.arrange(places));
  segment.cells = std::move(cells);
  return segment;
}

}  // namespace rotaq::detail
