#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "rotaq/kv_cache.h"
#include "support.h"

namespace rotaq::test {

// An array of heads x tokens x dim.
struct Tensor {
  Tensor(size_t heads, size_t tokens, size_t dim)
      : heads(heads), tokens(tokens), dim(dim), values(heads * tokens * dim) {}
  // Of unit Gaussians.
  Tensor(size_t heads, size_t tokens, size_t dim, uint64_t seed) : Tensor(heads, tokens, dim) {
    values = gaussian(heads * tokens, dim, seed).values;
  }

  std::span<float> at(size_t head, size_t token) {
    return {&values[(head * tokens + token) * dim], dim};
  }
  [[nodiscard]] std::span<const float> at(size_t head, size_t token) const {
    return {&values[(head * tokens + token) * dim], dim};
  }
  [[nodiscard]] Heads view() const { return {values.data(), heads, tokens, dim}; }
  [[nodiscard]] Heads view(size_t first, size_t count) const { return view().slice(first, count); }

  size_t heads;
  size_t tokens;
  size_t dim;
  std::vector<float> values;
};

struct Tokens {
  Tensor keys;
  Tensor values;

  void append_to(KVCache& cache, size_t first, size_t count) const {
    cache.append(keys.view(first, count), values.view(first, count));
  }
  [[nodiscard]] KVCache cache(KVOptions options = {}) const {
    options.value_dim = values.dim;
    KVCache result(keys.heads, keys.dim, options);
    append_to(result, 0, keys.tokens);
    return result;
  }
};

inline Tokens random_tokens(size_t heads, size_t tokens, size_t dim, uint64_t seed = 1) {
  return {{heads, tokens, dim, seed}, {heads, tokens, dim, seed + 1000}};
}

inline Tokens decode(const KVCache& cache) {
  const size_t count = cache.size() - cache.start();
  Tokens tokens{{cache.kv_heads(), count, cache.head_dim()},
                {cache.kv_heads(), count, cache.value_dim()}};
  cache.decode(tokens.keys.values, tokens.values.values);
  return tokens;
}

inline Tensor attend(const KVCache& cache, const Tensor& queries,
                     const AttentionOptions& options = {}) {
  Tensor out(queries.heads, queries.tokens, cache.value_dim());
  cache.attend(queries.view(), out.values, options);
  return out;
}

inline bool sees(const AttentionOptions& options, size_t query, size_t queries, size_t token,
                 size_t tokens) {
  const size_t position = tokens - queries + query;
  if (options.causal && token > position) return false;
  if (options.window && token + *options.window <= position) return false;
  if (!options.mask) return true;
  const Rows& mask = *options.mask;
  const auto* row = static_cast<const uint8_t*>(mask.row(mask.count == 1 ? 0 : query));
  return token + mask.dim >= tokens && row[token + mask.dim - tokens] != 0;
}

// For so many queries and `count` tokens. They may view `sinks`, and `mask`, which this fills.
inline AttentionOptions random_options(detail::Random& random, size_t queries, size_t count,
                                       std::span<const float> sinks, std::vector<uint8_t>& mask) {
  mask.resize(queries * count);
  for (uint8_t& byte : mask) byte = random.below(2) == 0 ? 0 : 1 + random.below(255);

  AttentionOptions options{.causal = random.below(4) != 0};
  if (random.below(2) == 0) options.scale = 0.3F;
  if (random.below(2) == 0) options.window = 1 + random.below(count + 10);
  if (random.below(2) == 0) options.softcap = random.below(2) == 0 ? 1.5F : 1e6F;
  if (random.below(2) == 0) options.sinks = sinks;
  if (random.below(2) == 0) {
    options.mask =
        Rows(mask.data(), random.below(2) == 0 ? 1 : queries, count - random.below(count));
  }
  return options;
}

// Attention by its definition, in double precision.
inline Tensor attend(const Tokens& cache, const Tensor& queries,
                     const AttentionOptions& options = {}) {
  constexpr double kNothing = -std::numeric_limits<double>::infinity();
  const size_t tokens = cache.keys.tokens;
  const double scale = options.scale ? *options.scale : 1 / std::sqrt(queries.dim);
  Tensor out(queries.heads, queries.tokens, cache.values.dim);
  for (size_t row = 0; row < queries.heads * queries.tokens; ++row) {
    const size_t head = row / queries.tokens;
    const size_t query = row % queries.tokens;
    const size_t kv_head = head / (queries.heads / cache.keys.heads);
    std::vector<double> logits(tokens + 1, kNothing);
    if (!options.sinks.empty()) logits.back() = options.sinks[head];
    for (size_t t = 0; t < tokens; ++t) {
      if (!sees(options, query, queries.tokens, t, tokens)) continue;
      logits[t] = scale * dot(queries.at(head, query), cache.keys.at(kv_head, t));
      if (options.softcap) logits[t] = *options.softcap * std::tanh(logits[t] / *options.softcap);
    }
    const double peak = *std::ranges::max_element(logits);
    if (peak == kNothing) continue;
    double total = 0;
    for (double& logit : logits) total += logit = std::exp(logit - peak);
    std::vector<double> sum(out.dim);
    for (size_t t = 0; t < tokens; ++t) {
      for (size_t i = 0; i < out.dim; ++i) sum[i] += logits[t] * cache.values.at(kv_head, t)[i];
    }
    for (size_t i = 0; i < out.dim; ++i)
      out.at(head, query)[i] = static_cast<float>(sum[i] / total);
  }
  return out;
}

// |seen - right| / |right|.
inline double error(const Tensor& seen, const Tensor& right) {
  const double distance = std::sqrt(squared_distance(seen.values, right.values));
  return distance == 0 ? 0 : distance / length(right.values);
}

}  // namespace rotaq::test
