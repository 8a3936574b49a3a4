// Compresses random vectors under string ids, restores the index from bytes, and searches it.

#include <rotaq/index.h>

#include <cstdio>
#include <exception>
#include <random>

int main() try {
  constexpr size_t kCount = 1000;
  constexpr size_t kDim = 128;
  std::mt19937 random(std::random_device{}());
  std::vector<float> values(kCount * kDim);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  const rotaq::Rows rows(values.data(), kCount, kDim);
  std::vector<std::string> ids;
  for (size_t row = 0; row < kCount; ++row) ids.push_back("doc-" + std::to_string(row));

  rotaq::Index built(kDim, {.bits = 4, .metric = rotaq::Metric::cosine});
  built.add(rows, ids);
  const rotaq::Index index = rotaq::Index::from_bytes(built.to_bytes());

  const rotaq::Results results = index.search(rows.slice(42, 1), 3);
  const auto& found = std::get<std::vector<std::string>>(results.ids);
  for (size_t i = 0; i < found.size(); ++i) {
    std::printf("%s has cosine %.3f\n", found[i].c_str(), results.scores[i]);
  }
  return found[0] == "doc-42" ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
