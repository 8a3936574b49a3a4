// Files that earlier releases wrote must open, and give the same numbers, for ever. Each file in
// tests/golden/FORMAT has a text file of those numbers beside it. Neither is ever edited. To add
// the files of a new format, run these tests with ROTAQ_WRITE_GOLDEN naming its folder.

#include <cstdlib>
#include <iomanip>
#include <iterator>

#include "index_support.h"
#include "rotaq/kv_cache.h"

namespace rotaq::test {
namespace {

namespace fs = std::filesystem;
using Numbers = std::vector<double>;

Numbers numbers_of(const Index& index) {
  const Results found = index.search(clustered(2, index.dim(), 2).rows(), 8, {.exhaustive = true});
  Numbers all(found.scores.begin(), found.scores.end());
  all.push_back(static_cast<double>(index.size()));
  if (const auto* texts = std::get_if<std::vector<std::string>>(&found.ids)) {
    for (const std::string& id : *texts) all.push_back(std::stod(id));
    for (const auto& label : index.labels(*texts))
      all.push_back(std::stod(std::get<std::string>(label.value_or(""))));
  } else {
    all.insert(all.end(), ids_of(found).begin(), ids_of(found).end());
  }
  return all;
}

Numbers numbers_of(const Quantizer& quantizer, std::span<const uint8_t> codes) {
  const Matrix rows = decode(quantizer, codes);
  const Matrix query = clustered(1, quantizer.dim(), 2);
  Numbers all;
  for (size_t r = 0; r < rows.count; ++r) all.push_back(dot(rows[r], query[0]));
  return all;
}

Numbers numbers_of(const KVCache& cache) {
  const Matrix query = gaussian(cache.kv_heads(), cache.head_dim(), 2);
  std::vector<float> out(cache.kv_heads() * cache.value_dim());
  cache.attend({query.values.data(), query.count, 1, query.dim}, out);
  return {out.begin(), out.end()};
}

Numbers numbers_of(fs::path path) {
  if (path.extension() == ".rq") return numbers_of(Index::load(path));
  if (path.extension() == ".kv") return numbers_of(KVCache::load(path));
  const Quantizer quantizer = Quantizer::from_bytes(read_file(path));
  return numbers_of(quantizer, read_file(path.replace_extension(".codes")));
}

void write_method(const fs::path& folder, Method method, Rotation rotation, Metric metric) {
  const std::string stem = (folder / name(method)).string();
  const Matrix x = clustered(40, 136);
  index_of(x, {2.5, metric, method, rotation, 7}).save(stem + ".rq");
  const Quantizer quantizer(x.dim, {2.5, method, rotation, 7}, x[39]);
  write_file(stem + ".quantizer", quantizer.to_bytes());
  write_file(stem + ".codes", encode(quantizer, clustered(6, x.dim)));
  KVCache cache(1, 16,
                {.value_bits = 2.5, .method = method, .rotation = rotation, .exact_recent = 2});
  const Matrix tokens = gaussian(140, 16);
  cache.append({tokens.values.data(), 1, 70, 16}, {tokens[70].data(), 1, 70, 16});
  cache.save(stem + ".kv");
}

// Every kind of segment and of key, and a save that appended.
void write_shapes(const fs::path& folder) {
  const Matrix x = clustered(100, 8);
  Index counted = index_of(x, {.bits = 2.25, .outliers = {1, 6}});
  reshape(counted, Shape::sorted);
  counted.add(x.rows().slice(0, 2), Ids{4'000'000'000, 500}, Ids{3, -4});
  counted.save(folder / "sorted.rq");
  counted.upsert(x.rows().slice(2, 2), Ids{-5'000'000'000, 9});
  counted.save(folder / "sorted.rq");

  index_of(clustered(70, 260), {.bits = 2}).save(folder / "sliced.rq");

  std::vector<std::string> texts;
  for (size_t r = 0; r < x.count; ++r) texts.push_back(std::to_string(r * 7));
  Index named(x.dim, {8, Metric::l2});
  named.add(x.rows(), texts, texts);
  reshape(named, Shape::partitioned);
  named.remove_label("14");
  named.save(folder / "partitioned.rq");
}

bool has_numbers(const fs::path& path) {
  return path.extension() == ".rq" || path.extension() == ".kv" || path.extension() == ".quantizer";
}

void write_format(const fs::path& folder) {
  ASSERT_TRUE(create_directories(folder)) << "golden files are never rewritten";
  for (size_t i = 0; i < 4; ++i) write_method(folder, kMethods[i], kRotations[i], kMetrics[i % 3]);
  write_shapes(folder);
  for (const fs::path& path : std::vector<fs::path>(fs::directory_iterator(folder), {})) {
    if (!has_numbers(path)) continue;
    std::ofstream text(path.string() + ".txt");
    for (const double number : numbers_of(path)) text << std::setprecision(12) << number << '\n';
  }
}

TEST(Golden, EveryFileOpensAndGivesItsNumbers) {
  if (const char* folder = std::getenv("ROTAQ_WRITE_GOLDEN")) write_format(folder);
  size_t files = 0;
  for (const auto& entry : fs::recursive_directory_iterator(ROTAQ_GOLDEN)) {
    if (!has_numbers(entry.path())) continue;
    ++files;
    std::ifstream text(entry.path().string() + ".txt");
    const Numbers expected(std::istream_iterator<double>(text), {});
    // Kernels may round queries and attention weights differently from one release to the next.
    const double tolerance = entry.path().extension() == ".kv" ? 0.02 : 1e-4;
    const Numbers found = numbers_of(entry.path());
    ASSERT_EQ(found.size(), expected.size()) << entry.path();
    for (size_t i = 0; i < found.size(); ++i) {
      EXPECT_NEAR(found[i], expected[i], std::min(0.4, tolerance * (1 + std::abs(expected[i]))))
          << entry.path();
    }
  }
  EXPECT_GE(files, 15);
}

}  // namespace
}  // namespace rotaq::test
