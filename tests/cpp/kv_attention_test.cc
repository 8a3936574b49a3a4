#include "kv_support.h"

namespace rotaq::test {
namespace {

// How far the kernels' one-byte and two-byte arithmetic may be from attention on the decoded cache.
// Both are well under the codes' own error.
double tolerance(const KVOptions& options) {
  if (options.method == Method::prod) return 0.06;  // QJL's noise lengthens the decoded vectors.
  return std::min(options.key_bits, options.value_bits) >= 6 ? 0.001 : 0.035;
}

void expect_as_on_decoded(const KVCache& cache, const Tensor& queries,
                          const AttentionOptions& options, double limit) {
  const Tensor right = attend(decode(cache), queries, options);
  on_each_isa([&] { EXPECT_LT(error(attend(cache, queries, options), right), limit); });
}

TEST(KVAttention, MatchesTheDecodedCacheInEveryFormat) {
  for (const Method method : kMethods) {
    for (const double bits : {2.0, 2.5, 3.0, 3.5, 4.0, 4.5, 5.0, 5.5, 6.0, 7.0, 7.5, 8.0}) {
      for (const size_t dim : {64, 80, 13}) {
        SCOPED_TRACE(describe(dim, {bits, method}));
        const KVOptions options{bits, bits, method, Rotation::hadamard, 7, true, true, 1, 5};
        expect_as_on_decoded(random_tokens(1, 140, dim).cache(options), Tensor(3, 2, dim, 5), {},
                             tolerance(options));
      }
    }
  }
}

TEST(KVAttention, ServesEveryHeadSizeWithoutPadding) {
  const std::pair<size_t, size_t> sizes[] = {{64, 64},   {80, 80},   {96, 96},   {128, 128},
                                             {192, 128}, {256, 256}, {512, 512}, {576, 512}};
  for (const auto& [key_dim, value_dim] : sizes) {
    SCOPED_TRACE(key_dim);
    const Tokens tokens{{2, 256, key_dim, 1}, {2, 256, value_dim, 2}};
    const Tensor queries(8, 1, key_dim, 3);
    KVCache cache = tokens.cache({.exact_first = 0, .exact_recent = 0});
    expect_as_on_decoded(cache, queries, {}, 0.03);
    EXPECT_LT(error(attend(cache, queries), attend(tokens, queries)), 0.15);
    // A page is its codes, two scales a token and a mean key, after a header of two bytes.
    const size_t four_pages = cache.to_bytes().size();
    cache.crop(192);
    EXPECT_EQ(four_pages - cache.to_bytes().size(),
              2 + 2 * (64 * (key_dim + value_dim) / 2 + 64 * 4 + 2 * key_dim));
  }
}

TEST(KVAttention, ExactTokensGiveExactAttention) {
  const Tokens tokens = random_tokens(2, 130, 72);
  const Tensor queries(6, 130, 72, 9);
  const Tensor right = attend(tokens, queries);
  on_each_isa([&] { EXPECT_LT(error(attend(tokens.cache(), queries), right), 1e-4); });
}

TEST(KVAttention, RandomShapesAndOptionsMatchTheDefinition) {
  detail::Random random(11);
  for (uint64_t round = 0; round < 60; ++round) {
    SCOPED_TRACE(round);
    const size_t heads = 1 + random.below(3);
    const size_t count = 1 + random.below(round % 10 == 0 ? 4500 : 400);
    const size_t dim = 1 + random.below(70);
    const Tokens tokens{{heads, count, dim, round}, {heads, count, 1 + random.below(70), 99}};
    const KVCache cache =
        tokens.cache({6 + 2 * random.uniform(), 6 + 2 * random.uniform(), kMethods[random.below(3)],
                      kRotations[random.below(4)], round, random.below(2) == 0,
                      random.below(2) == 0, random.below(80), random.below(80)});
    const Tensor queries(heads * (1 + random.below(5)),
                         1 + random.below(std::min<size_t>(count, 30)), dim, round + 500);
    const std::vector<float> sinks = gaussian(1, queries.heads, round).values;
    std::vector<uint8_t> mask;
    const AttentionOptions options = random_options(random, queries.tokens, count, sinks, mask);
    expect_as_on_decoded(cache, queries, options, 0.002);
  }
}

TEST(KVAttention, AQueryThatSeesNothingGivesZeros) {
  const std::vector<uint8_t> hidden(300);
  const Tensor out = attend(random_tokens(1, 300, 16).cache(), Tensor(2, 1, 16, 4),
                            {.mask = Rows(hidden.data(), 1, 300)});
  EXPECT_THAT(out.values, testing::Each(0.0F));
}

TEST(KVAttention, ThreadsDoNotChangeTheResult) {
  const KVCache cache = random_tokens(2, 9000, 64).cache();
  for (const size_t tokens : {1, 200}) {
    const Tensor queries(8, tokens, 64, 3);
    set_num_threads(1);
    const Tensor alone = attend(cache, queries);
    set_num_threads(3);
    EXPECT_EQ(attend(cache, queries).values, alone.values);
  }
  set_num_threads(0);
}

TEST(KVAttention, AChunkSeesItselfExactlyAndThePastThroughItsCodes) {
  const Tokens tokens = random_tokens(2, 1500, 32);
  const Tensor queries(4, 500, 32, 3);
  KVCache cache(2, 32, {.key_bits = 6, .value_bits = 6});
  tokens.append_to(cache, 0, 1000);
  Tokens mixed = tokens;
  const Tokens past = decode(cache);
  for (size_t head = 0; head < 2; ++head) {
    std::copy_n(past.keys.at(head, 0).data(), 1000 * 32, mixed.keys.at(head, 0).data());
    std::copy_n(past.values.at(head, 0).data(), 1000 * 32, mixed.values.at(head, 0).data());
  }
  Tensor out(4, 500, 32);
  cache.extend(queries.view(), tokens.keys.view(1000, 500), tokens.values.view(1000, 500),
               out.values, {.window = 700});
  EXPECT_LT(error(out, attend(mixed, queries, {.window = 700})), 0.001);
  EXPECT_EQ(cache.size(), 1500U);
}

double attention_error(const Tokens& tokens, const Tensor& queries, const KVOptions& options = {}) {
  return error(attend(tokens.cache(options), queries), attend(tokens, queries));
}

TEST(KVAttention, ASharedOffsetInTheKeysDoesNoHarm) {
  const Tokens plain = random_tokens(2, 1000, 128);
  const Tensor queries(8, 8, 128, 3);
  const Matrix direction = gaussian(1, 128, 4);
  Tokens shifted = plain;
  for (size_t i = 0; i < shifted.keys.values.size(); ++i) {
    shifted.keys.values[i] +=
        static_cast<float>(600 * direction[0][i % 128] / length(direction[0]));
  }
  EXPECT_LT(attention_error(shifted, queries), 1.15 * attention_error(plain, queries));
  EXPECT_GT(attention_error(shifted, queries, {.center = false}), 0.5);
}

TEST(KVAttention, NorDoesOneInTheSlowRotaryChannels) {
  const Tokens plain = random_tokens(2, 1000, 128);
  Tokens shifted = plain;
  for (size_t row = 0; row < 2000; ++row) {
    for (size_t pair = 48; pair < 64; ++pair) {
      const double angle = static_cast<double>(row % 1000) * std::pow(1e6, pair / -64.0) + pair;
      shifted.keys.values[row * 128 + pair] += static_cast<float>(150 * std::cos(angle));
      shifted.keys.values[row * 128 + pair + 64] += static_cast<float>(150 * std::sin(angle));
    }
  }
  const Tensor queries(8, 8, 128, 3);
  EXPECT_LT(attention_error(shifted, queries), 1.25 * attention_error(plain, queries));
}

TEST(KVAttention, TheBalanceMovesErrorAwayFromLargeQueryChannels) {
  const Tokens tokens = random_tokens(1, 1000, 64);
  Tensor queries(2, 1000, 64, 3);
  for (size_t i = 0; i < queries.values.size(); ++i) queries.values[i] *= i % 64 < 4 ? 4 : 0.25F;
  KVCache told(1, 64, {.value_bits = 8});
  told.append(tokens.keys.view(), tokens.values.view(), queries.view());
  const Tensor right = attend(tokens, queries);
  EXPECT_LT(error(attend(told, queries), right),
            0.7 * error(attend(tokens.cache({.value_bits = 8}), queries), right));
}

TEST(KVAttention, FindsANeedleAndKeepsAFlatTailAt128kTokens) {
  constexpr size_t kTokens = 131072;
  constexpr size_t kNeedle = 40000;
  Tokens tokens = random_tokens(1, kTokens, 64);
  for (size_t t = 0; t < kTokens; ++t) tokens.values.at(0, t)[0] += 3;  // What the tail adds up to.
  Tensor queries(2, 1, 64);
  queries.at(0, 0)[5] = 1;    // The needle gets about as much weight as all the others.
  queries.at(1, 0)[5] = 2.5;  // It gets nearly all.
  tokens.keys.at(0, kNeedle)[5] = 94;
  tokens.values.at(0, kNeedle)[0] = -3;
  tokens.values.at(0, kNeedle)[1] = 20;
  const Tensor right = attend(tokens, queries);
  ASSERT_NEAR(right.at(0, 0)[1], 10, 1);
  const KVCache cache = tokens.cache();
  on_each_isa([&] {
    const Tensor out = attend(cache, queries);
    EXPECT_NEAR(out.at(0, 0)[1], right.at(0, 0)[1], 0.6);
    EXPECT_NEAR(out.at(0, 0)[0], right.at(0, 0)[0], 0.3);
    EXPECT_NEAR(out.at(1, 0)[1], 20, 0.3);
  });
}

TEST(KVAttention, SmallWeightsBesideALargeOneDoNotRoundToZero) {
  // In every page, one token weighs 150 times as much as each other, and only those hold a value.
  Tokens tokens = random_tokens(1, 4096, 64);
  std::ranges::fill(tokens.keys.values, 0.0F);
  for (size_t t = 0; t < 4096; ++t) {
    tokens.keys.at(0, t)[0] = t % 64 == 9 ? std::log(150.0F) : 0;
    tokens.values.at(0, t)[t % 64 == 9 ? 1 : 0] += 10;
  }
  Tensor query(1, 1, 64);
  query.values[0] = 8;
  EXPECT_NEAR(attend(tokens.cache(), query).values[0], attend(tokens, query).values[0], 0.1);
}

TEST(KVAttention, QJLChangesTheResultAndRemovesTheBias) {
  // The estimate of <key, key>, over the truth.
  const Tokens tokens = random_tokens(4, 512, 64);
  const auto overlap = [&](Method method) {
    const KVCache cache = tokens.cache({2, 2, method, Rotation::hadamard, 0, false, false, 0, 0});
    return dot(decode(cache).keys.values, tokens.keys.values) /
           dot(tokens.keys.values, tokens.keys.values);
  };
  EXPECT_NEAR(overlap(Method::prod), 1, 0.015);
  EXPECT_NEAR(overlap(Method::mse), 1 - 0.117, 0.015);
  const Tensor queries(4, 1, 64, 3);
  EXPECT_GT(error(attend(tokens.cache({.method = Method::prod}), queries),
                  attend(tokens.cache({.method = Method::mse}), queries)),
            0.05);
}

TEST(KVAttention, ExtremeMagnitudesStayFinite) {
  for (const float size : {0.0F, 1e-38F, 1e-20F, 1e14F}) {
    Tokens tokens = random_tokens(1, 300, 16);
    Tensor queries(1, 2, 16, 3);
    for (Tensor* tensor : {&tokens.keys, &tokens.values, &queries}) {
      for (float& value : tensor->values) value *= size;
    }
    const KVCache cache = KVCache::from_bytes(tokens.cache({.exact_recent = 0}).to_bytes());
    on_each_isa([&] { EXPECT_TRUE(std::isfinite(length(attend(cache, queries).values))) << size; });
  }
}

}  // namespace
}  // namespace rotaq::test
