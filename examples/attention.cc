// Fills a compressed KV cache, and attends with a query that points at one early token.

#include <rotaq/kv_cache.h>

#include <cstdio>
#include <exception>
#include <random>

int main() try {
  constexpr size_t kTokens = 4096;
  constexpr size_t kDim = 128;
  constexpr size_t kWanted = 100;
  std::mt19937 random(std::random_device{}());
  std::vector<float> keys(kTokens * kDim);
  std::vector<float> values(kTokens * kDim);
  for (float& key : keys) key = 2 * std::normal_distribution<float>()(random);
  for (float& value : values) value = std::normal_distribution<float>()(random);

  rotaq::KVCache cache(1, kDim, {.key_bits = 4, .value_bits = 4});
  cache.append({keys.data(), 1, kTokens, kDim}, {values.data(), 1, kTokens, kDim});
  std::vector<float> out(kDim);
  cache.attend({&keys[kWanted * kDim], 1, 1, kDim}, out);

  double error = 0;
  for (size_t i = 0; i < kDim; ++i) {
    const double difference = out[i] - values[kWanted * kDim + i];
    error += difference * difference / kDim;
  }
  std::printf("%zu bytes a token; that token's value came back with a squared error of %.4f\n",
              cache.nbytes() / kTokens, error);
  return error < 0.05 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
