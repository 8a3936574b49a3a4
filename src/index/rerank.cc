#include "index/rerank.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/parallel.h"
#include "codec/intake.h"
#include "index/keys.h"
#include "simd/floats.h"

namespace rotaq::detail {
namespace {

constexpr Wording kWording{"Index.search", "full vector"};

// Writes the exact scores of the candidates of queries `first` to `end` - 1. Candidate i's vector
// is row row_of(i) of `vectors`.
template <class RowOf>
void score_exactly(const Results& candidates, const Rows& queries, size_t first, size_t end,
                   Metric metric, const Rows& vectors, const RowOf& row_of, float* scores) {
  const size_t dim = queries.dim;
  check_shape(vectors, dim, kWording);
  parallel_ranges(
      end - first, 4, [&] { return Buffer<float>(2 * dim); },
      [&](size_t from, size_t count, Buffer<float>& buffer) {
        float* query = buffer.data();
        float* row = query + dim;
        for (size_t q = first + from; q < first + from + count; ++q) {
          to_floats(queries.row(q), queries.type, dim, query);
          if (metric == Metric::cosine) scale(unit_gain(norm(query, dim)), query, dim, query);
          for (size_t i = candidates.offsets[q]; i < candidates.offsets[q + 1]; ++i) {
            if (i + 2 < candidates.offsets[q + 1]) {
              prefetch(vectors.row(row_of(i + 2)), dim * size_of(vectors.type));
            }
            to_floats(vectors.row(row_of(i)), vectors.type, dim, row);
            const double length = norm(row, dim);
            if (!(length <= kMaxNorm)) reject_row(vectors, row_of(i), kWording);
            if (metric == Metric::l2) combine(1, row, -1, query, dim, row);
            scores[i] = dot(row, metric == Metric::l2 ? row : query, dim);
            if (metric == Metric::cosine)
              scores[i] = std::clamp(scores[i] * unit_gain(length), -1.0F, 1.0F);
          }
        }
      });
}

void score_by_matrix(const Results& candidates, const Rows& queries, Metric metric,
                     const Rows& vectors, float* scores) {
  require(type_of(candidates.ids) == KeyType::integer, kWording.operation,
          ": with string ids, rerank must be a function from ids to vectors");
  const auto& ids = std::get<std::vector<int64_t>>(candidates.ids);
  for (const int64_t id : ids) {
    require(static_cast<uint64_t>(id) < vectors.count, kWording.operation, ": rerank has ",
            vectors.count, " rows, so none for the id ", id);
  }
  score_exactly(
      candidates, queries, 0, queries.count, metric, vectors,
      [&](size_t i) { return static_cast<size_t>(ids[i]); }, scores);
}

void score_by_function(const Results& candidates, const Rows& queries, Metric metric,
                       const std::function<Rows(const Keys&)>& fetch, float* scores) {
  const std::vector<size_t>& offsets = candidates.offsets;
  const size_t most = (size_t{1} << 22) / queries.dim;  // Vectors a call, if a query has no more.
  for (size_t first = 0, end = 0; first < queries.count; first = end) {
    for (++end; end < queries.count && offsets[end + 1] - offsets[first] <= most;) ++end;
    Keys ids = empty_keys(type_of(candidates.ids));
    for (size_t i = offsets[first]; i < offsets[end]; ++i)
      push_back(ids, view_of(candidates.ids, i));
    if (size_of(ids) == 0) continue;
    const Rows vectors = fetch(ids);
    require(vectors.count == size_of(ids), kWording.operation, ": rerank was given ", size_of(ids),
            " ids and returned ", vectors.count, " vectors");
    score_exactly(
        candidates, queries, first, end, metric, vectors,
        [&](size_t i) { return i - offsets[first]; }, scores);
  }
}

}  // namespace

// A code's error halves with each bit, and the number of rows that it can confuse falls alike.
size_t shortlist_size(size_t k, double bits, double effort) {
  const double extra = (static_cast<double>(k) + 4) * 16 * std::exp2(-bits) * std::sqrt(effort);
  return k + (extra < kMaxResults ? static_cast<size_t>(extra) + 2 : kMaxResults);
}

Results rerank(const Results& candidates, const Rows& queries, size_t k, Metric metric,
               const FullVectors& vectors) {
  std::vector<float> scores(candidates.scores.size());
  if (const auto* matrix = std::get_if<Rows>(&vectors)) {
    score_by_matrix(candidates, queries, metric, *matrix, scores.data());
  } else {
    score_by_function(candidates, queries, metric, std::get<2>(vectors), scores.data());
  }

  Results results{{0}, {}, empty_keys(type_of(candidates.ids))};
  const float sign = metric == Metric::l2 ? 1 : -1;
  std::vector<size_t> order;
  for (size_t q = 0; q < queries.count; ++q) {
    order.resize(candidates.offsets[q + 1] - candidates.offsets[q]);
    std::iota(order.begin(), order.end(), candidates.offsets[q]);
    std::ranges::sort(order, {}, [&](size_t i) { return std::pair(sign * scores[i], i); });
    order.resize(std::min(k, order.size()));
    for (const size_t i : order) {
      results.scores.push_back(scores[i]);
      push_back(results.ids, view_of(candidates.ids, i));
    }
    results.offsets.push_back(results.scores.size());
  }
  return results;
}

}  // namespace rotaq::detail
