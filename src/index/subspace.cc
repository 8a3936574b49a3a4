#include "index/subspace.h"

#include <algorithm>

#include "base/parallel.h"
#include "codec/intake.h"
#include "rotaq/options.h"
#include "simd/floats.h"

namespace rotaq::detail {
namespace {

size_t axes_for(size_t dims) {
  return round_up(std::max(dims / 4, std::min<size_t>(dims, 128)), kPanelRows);
}

// The sum of x x^T over the rows x. They count at length 1, so that no wild row decides it.
Router scatter_matrix(Strided<float> rows, size_t count, size_t dims) {
  Buffer<float> columns(dims * count);
  for (size_t first = 0; first < count; first += 16) {
    const size_t end = std::min(first + 16, count);
    for (size_t r = first; r < end; ++r) {
      scale(unit_gain(norm(rows[r], dims)), rows[r], dims, rows[r]);
    }
    for (size_t i = 0; i < dims; ++i) {
      for (size_t r = first; r < end; ++r) columns[i * count + r] = rows[r][i];
    }
  }
  const Router all({columns.data(), count}, dims, count);
  Buffer<float> storage(dims * round_up(dims, kPanelRows));
  const Strided<float> matrix{storage.data(), round_up(dims, kPanelRows)};
  parallel_ranges(
      dims, 96, [] { return ByteRows(); },
      [&](size_t first, size_t size, ByteRows& some) {
        some.resize(size, count);
        for (size_t i = 0; i < size; ++i) some.set(i, 1, &columns[(first + i) * count]);
        all.products(some, matrix.rows_from(first));
      });
  return {matrix, dims, dims};
}

// Gram and Schmidt's method. An axis that the earlier ones span becomes zero.
void orthonormalize(Strided<float> axes, size_t count, size_t dims) {
  for (size_t a = 0; a < count; ++a) {
    const double before = norm(axes[a], dims);
    for (size_t b = 0; b < a; ++b) {
      combine(1, axes[a], -dot(axes[a], axes[b], dims), axes[b], dims, axes[a]);
    }
    const double after = norm(axes[a], dims);
    scale(after > 1e-4 * before + 1e-20 ? static_cast<float>(1 / after) : 0, axes[a], dims,
          axes[a]);
  }
}

}  // namespace

// The power method, on all axes at once.
Subspace::Subspace(Strided<float> sample, size_t count, size_t dims) : origin_(dims) {
  constexpr int kSteps = 3;
  float* origin = origin_.data();
  for (size_t r = 0; r < count; ++r) {
    combine(1, origin, 1.0F / static_cast<float>(count), sample[r], dims, origin);
  }
  for (size_t r = 0; r < count; ++r) combine(1, sample[r], -1, origin, dims, sample[r]);
  const Router scatter = scatter_matrix(sample, count, dims);

  const size_t size = axes_for(dims);
  Buffer<float> storage(size * round_up(dims, kPanelRows), 0.0F);
  const Strided<float> axes{storage.data(), round_up(dims, kPanelRows)};
  for (size_t a = 0; a < std::min(size, dims); ++a) axes[a][a] = 1;
  ByteRows rounded;
  rounded.resize(size, dims);
  for (int step = 0; step < kSteps && size < dims; ++step) {
    for (size_t a = 0; a < size; ++a) rounded.set(a, 1, axes[a]);
    scatter.products(rounded, axes);
    orthonormalize(axes, size, dims);
  }
  axes_ = Router(axes, size, dims);
}

void Subspace::write(ByteWriter& writer) const {
  writer.put_array(origin_);
  writer.put(static_cast<uint32_t>(size()));
  axes_.write(writer);
}

Subspace Subspace::read(ByteReader& reader, size_t max_dims) {
  Subspace space;
  space.origin_ = reader.get_array<std::vector<float>>();
  const size_t dims = space.origin_.size();
  const size_t size = reader.get<uint32_t>();
  reader.expect(dims > 0 && dims <= max_dims &&
                    norm(space.origin_.data(), dims) <= 100 * kMaxNorm && size > 0 &&
                    size % kPanelRows == 0,
                "the space of its partitions");
  space.axes_ = Router::read(reader, size, dims);
  return space;
}

}  // namespace rotaq::detail
