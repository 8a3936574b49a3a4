#pragma once

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <numeric>

#include "index/index_core.h"
#include "index/partition.h"
#include "index/rewrite.h"
#include "rotaq/index.h"
#include "support.h"

namespace rotaq::test {

using detail::core_of;
using Ids = std::vector<int64_t>;

inline const SearchOptions kExhaustive{.exhaustive = true};

inline const Ids& ids_of(const Results& results) { return std::get<Ids>(results.ids); }

inline Ids numbers(size_t count, int64_t first = 0) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

// Rows around a shared mean and `clusters` points. The points do not depend on the seed.
inline Matrix clustered(size_t count, size_t dim, uint64_t seed = 1, size_t clusters = 40) {
  const Matrix points = gaussian(clusters + 1, dim, 77);
  Matrix x = gaussian(count, dim, seed);
  detail::Random random(seed, 1001);
  for (size_t r = 0; r < count; ++r) {
    const auto point = points[random.below(static_cast<uint32_t>(clusters))];
    for (size_t i = 0; i < dim; ++i) x[r][i] += point[i] + points[clusters][i];
  }
  return x;
}

inline Index index_of(const Matrix& x, const IndexOptions& options = {}) {
  Index index(x.dim, options);
  index.add(x.rows());
  return index;
}

// The larger the nearer.
inline double closeness(Metric metric, std::span<const float> query, std::span<const float> row) {
  if (metric == Metric::l2) return -squared_distance(query, row);
  return dot(query, row) / (metric == Metric::cosine ? length(query) * length(row) : 1);
}

// Each query's k nearest rows, one query after the other.
inline Ids neighbours(const Matrix& x, const Matrix& queries, size_t k, Metric metric) {
  Ids all;
  std::vector<double> scores(x.count);
  for (size_t q = 0; q < queries.count; ++q) {
    for (size_t r = 0; r < x.count; ++r) scores[r] = closeness(metric, queries[q], x[r]);
    Ids best(k);
    std::ranges::partial_sort_copy(numbers(x.count), best,
                                   [&](int64_t a, int64_t b) { return scores[a] > scores[b]; });
    all.insert(all.end(), best.begin(), best.end());
  }
  return all;
}

// The share of `wanted` that is among the same query's `found`.
inline double recall(const Ids& found, const Ids& wanted, size_t k) {
  EXPECT_EQ(found.size(), wanted.size());
  double hits = 0;
  for (size_t i = 0; i < std::min(found.size(), wanted.size()); ++i) {
    hits +=
        static_cast<double>(std::ranges::count(std::span(found).subspan(i / k * k, k), wanted[i]));
  }
  return hits / static_cast<double>(wanted.size());
}

inline Results search_one_by_one(const Index& index, const Matrix& queries, size_t k,
                                 const SearchOptions& options = {}) {
  Results all{{0}, {}, Ids()};
  for (size_t q = 0; q < queries.count; ++q) {
    const Results one = index.search(queries.rows().slice(q, 1), k, options);
    all.scores.insert(all.scores.end(), one.scores.begin(), one.scores.end());
    std::ranges::copy(ids_of(one), std::back_inserter(std::get<Ids>(all.ids)));
    all.offsets.push_back(all.scores.size());
  }
  return all;
}

inline void expect_same(const Results& a, const Results& b) {
  EXPECT_EQ(a.offsets, b.offsets);
  EXPECT_EQ(a.scores, b.scores);
  EXPECT_EQ(a.ids, b.ids);
}

enum class Shape : uint8_t { flat, sorted, partitioned };
inline constexpr Shape kShapes[] = {Shape::flat, Shape::sorted, Shape::partitioned};

// Gives a small index the kind of segment that only a large one forms by itself.
inline void reshape(Index& index, Shape shape) {
  if (shape == Shape::flat) return;
  core_of(index).change([&](detail::Change& change) {
    detail::Snapshot& snapshot = change.snapshot();
    const auto places = snapshot.live_places(0, snapshot.segments.size());
    const auto build = shape == Shape::sorted ? detail::sort_by_centre : detail::partition;
    snapshot.segments = {build(snapshot, places)};
  });
}

// An empty folder that lasts as long as this does.
class Folder {
 public:
  Folder() { std::filesystem::create_directories(path_); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { std::filesystem::remove_all(path_); }

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }
  [[nodiscard]] ptrdiff_t files() const {
    return std::distance(std::filesystem::directory_iterator(path_), {});
  }

 private:
  std::filesystem::path path_ = testing::TempDir() + "rotaq-" + std::to_string(getpid());
};

inline std::vector<uint8_t> read_file(const std::filesystem::path& path) {
  std::vector<uint8_t> bytes(std::filesystem::file_size(path));
  std::ifstream(path, std::ios::binary)
      .read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
  return bytes;
}

inline void write_file(const std::filesystem::path& path, std::span<const uint8_t> bytes) {
  std::ofstream(path, std::ios::binary)
      .write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
}

}  // namespace rotaq::test
