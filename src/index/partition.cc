#include "index/partition.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "base/random.h"
#include "index/clusters.h"
#include "index/rewrite.h"
#include "simd/floats.h"

namespace rotaq::detail {
namespace {

// More cells let a search skip more rows, but each visit has a cost of its own, which counts for
// more where rows are short.
size_t cells_for(size_t rows, size_t dims) {
  return round_up(
      std::min(ceil_div(rows, dims > 512 ? 256 : 352), static_cast<size_t>(5 * std::sqrt(rows))),
      kPanelRows);
}

Subspace fit_subspace(const Snapshot& snapshot, std::span<const Place> places) {
  // Routing by more coordinates than this costs more than it gains.
  const size_t dims = std::min<size_t>(snapshot.codec().rotated_dim(), 1024);
  Random random(snapshot.schema->options.seed, 100);
  std::vector<Place> sample(std::min<size_t>(places.size(), 4096));
  for (size_t i = 0; i < sample.size(); ++i) {
    const size_t begin = i * places.size() / sample.size();
    const size_t end = (i + 1) * places.size() / sample.size();
    sample[i] = places[begin + random.below(static_cast<uint32_t>(end - begin))];
  }
  return {RowDecoder(snapshot).rows(sample, dims), sample.size(), dims};
}

// Also writes each row's squared distance from the origin, in all coordinates.
ByteRows project(const Snapshot& snapshot, std::span<const Place> places, const Subspace& space,
                 std::span<float> squares) {
  struct Scratch {
    RowDecoder decoder;
    ByteRows whole;
    Buffer<float> projected;
  };
  const size_t dims = space.origin().size();
  ByteRows rows;
  rows.resize(places.size(), space.size());
  parallel_ranges(
      places.size(), 48,
      [&] {
        return Scratch{RowDecoder(snapshot), {}, {}};
      },
      [&](size_t first, size_t count, Scratch& scratch) {
        const Strided<float> values = scratch.decoder.rows(places.subspan(first, count), dims);
        scratch.whole.resize(count, dims);
        for (size_t r = 0; r < count; ++r) {
          combine(1, values[r], -1, space.origin().data(), dims, values[r]);
          squares[first + r] = dot(values[r], values[r], dims);
          scratch.whole.set(r, 1, values[r]);
        }
        const Strided<float> projected{at_least(scratch.projected, count * space.size()),
                                       space.size()};
        space.project(scratch.whole, projected);
        for (size_t r = 0; r < count; ++r) rows.set(first + r, 1, projected[r]);
      });
  return rows;
}

}  // namespace

Segment partition(const Snapshot& snapshot, std::span<const Place> places) {
  auto cells = std::make_shared<Cells>();
  cells->space = fit_subspace(snapshot, places);
  const size_t axes = cells->space.size();
  const size_t count = cells_for(places.size(), snapshot.codec().rotated_dim());
  std::vector<float> squares(places.size());
  const Clusters clusters = find_clusters(project(snapshot, places, cells->space, squares), count);

  cells->centroids = Router({clusters.centroids.data(), axes}, count, axes);
  cells->starts = clusters.members.starts;
  // The mean square about the rows' mean is that about the origin, less the mean's own.
  for (size_t cell = 0; cell < count; ++cell) {
    double sum = 0;
    for (const uint32_t r : clusters.members[cell]) sum += squares[r];
    const auto size = static_cast<double>(std::max<size_t>(clusters.members[cell].size(), 1));
    const double spread = sum / size - 2 * double{cells->centroids.half_square(cell)};
    cells->radii.push_back(static_cast<float>(std::sqrt(std::max(0.0, spread))));
  }
  Segment segment = gather(snapshot, clusters.members.arrange(places));
  segment.cells = std::move(cells);
  return segment;
}

}  // namespace rotaq::detail
