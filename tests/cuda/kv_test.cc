// The KV cache. Its pages must be the CPU's, and its attention that of the CPU suite's reference.

#include <numeric>

#include "device.h"
#include "kv_support.h"

namespace rotaq::test {
namespace {

// One sequence's tensor in device memory.
struct Uploaded {
  explicit Uploaded(const Tensor& tensor) : host(tensor), values(tensor.values) {}

  template <class Void = const void>
  [[nodiscard]] cuda::Tensor<Void> view(size_t first = 0, size_t count = SIZE_MAX) const {
    cuda::Tensor<Void> all{
        values.data() + first * host.dim, Scalar::float32, 1, host.heads, host.tokens, host.dim};
    all.tokens = std::min(count, host.tokens);
    return all;
  }
  Tensor read() {
    host.values = values.read();
    return host;
  }

  Tensor host;
  OnDevice<float> values;
};

Uploaded unwritten(size_t heads, size_t tokens, size_t dim) {
  Tensor tensor(heads, tokens, dim);
  std::ranges::fill(tensor.values, NAN);
  return Uploaded(tensor);
}

// The options, with their arrays on the device.
struct DeviceOptions : AttentionOptions {
  explicit DeviceOptions(const AttentionOptions& host)
      : AttentionOptions(host), sink_logits({host.sinks.begin(), host.sinks.end()}) {
    sinks = sink_logits.span();
    if (!mask) return;
    const auto* bytes = static_cast<const uint8_t*>(mask->data);
    mask->data = mask_bytes.emplace(std::vector(bytes, bytes + mask->count * mask->dim)).data();
  }

  OnDevice<float> sink_logits;
  std::optional<OnDevice<uint8_t>> mask_bytes;
};

Tensor attend_on_device(cuda::KVCache& cache, const Tensor& queries,
                        const AttentionOptions& options = {}, const cuda::Call& call = {}) {
  Uploaded out = unwritten(queries.heads, queries.tokens, cache.value_dim());
  cuda::attend(std::array{&cache}, Uploaded(queries).view(), out.view<void>(),
               DeviceOptions(options), call);
  return out.read();
}

void append_on_device(cuda::KVCache& cache, const Tokens& tokens, const cuda::Call& call = {}) {
  cuda::append(std::array{&cache}, Uploaded(tokens.keys).view(), Uploaded(tokens.values).view(), {},
               call);
}

// Rounding to float16 or to 16-bit integers is all that separates the kernels from the definition.
constexpr double kTolerance = 2e-3;

void expect_as_on_decoded(const KVCache& cache, const Tensor& queries,
                          const AttentionOptions& options = {}, double limit = kTolerance) {
  cuda::KVCache moved(cache);
  EXPECT_LT(
      error(attend_on_device(moved, queries, options), attend(decode(cache), queries, options)),
      limit);
}

// Keys with an offset, uneven channels and a few huge tokens, which every step of sealing acts on.
Tokens awkward_tokens(size_t heads, size_t count, size_t key_dim, size_t value_dim) {
  Tokens tokens{{heads, count, key_dim, 1}, {heads, count, value_dim, 2}};
  for (size_t i = 0; i < tokens.keys.values.size(); ++i) {
    float& key = tokens.keys.values[i];
    key = key * (i % key_dim < 8 ? 3.0F : 1.0F) * (i / key_dim % 97 == 50 ? 9.0F : 1.0F) + i % 4;
  }
  std::ranges::fill(tokens.values.at(0, 9), 0.0F);
  return tokens;
}

void expect_same_pages(const KVOptions& options, size_t heads, size_t dim,
                       const std::vector<size_t>& steps) {
  SCOPED_TRACE(describe(dim, {options.key_bits, options.method}));
  const size_t total = std::reduce(steps.begin(), steps.end());
  const Tokens tokens = awkward_tokens(heads, total, dim, options.value_dim.value_or(dim));
  const Uploaded keys(tokens.keys);
  const Uploaded values(tokens.values);
  const Uploaded queries(awkward_tokens(3 * heads, total, dim, 1).keys);
  KVCache right(heads, dim, options);
  right.append(tokens.keys.view(), tokens.values.view(), queries.host.view());
  cuda::KVCache cache(heads, dim, options);
  for (const size_t count : steps) {
    const size_t first = cache.size();
    cuda::append(std::array{&cache}, keys.view(first, count), values.view(first, count),
                 queries.view(first, count));
  }
  EXPECT_TRUE(cache.to_host().to_bytes() == right.to_bytes());
}

TEST(DeviceKV, SealsTheCpusPagesInEveryFormat) {
  const Rotation h = Rotation::hadamard;
  expect_same_pages({}, 2, 128, {270});
  expect_same_pages({3.5, 2.5, Method::trellis, h, 1, true, true, 1, 5, 96}, 1, 80, {140});
  expect_same_pages({8, 7.3, Method::trellis, h, 2, false, true, 0, 0}, 1, 256, {64});
  expect_same_pages({2, 5, Method::unbiased, h, 3, true, false, 70, 1}, 1, 112, {3, 140});
  expect_same_pages({4.2, 3, Method::mse, h, 4, false, false, 0, 0, 144}, 1, 64, {64});
}

TEST(DeviceKV, SealsTheCpusPagesHoweverTheTokensArrive) {
  expect_same_pages({.exact_recent = 9}, 1, 64, {1, 2, 70, 1, 1, 1, 1, 1, 0, 300, 3200, 1});
}

TEST(DeviceKV, MatchesTheDecodedCacheInEveryFormat) {
  const struct {
    double key_bits, value_bits;
    size_t key_dim, value_dim;
    Method method = Method::trellis;
  } formats[] = {{4, 4, 128, 128},
                 {3, 2, 64, 96},
                 {3.5, 2.5, 128, 64},
                 {2, 3, 96, 128},
                 {4, 3.5, 192, 256},
                 {2.25, 4, 256, 160},
                 {4, 3.3, 80, 112},
                 {8, 5.5, 256, 64},
                 {2, 8, 64, 64, Method::unbiased},
                 {4.5, 3, 144, 80, Method::mse}};
  for (const auto& format : formats) {
    SCOPED_TRACE(describe(format.key_dim, {format.key_bits, format.method}));
    const KVCache cache = awkward_tokens(1, 200, format.key_dim, format.value_dim)
                              .cache({format.key_bits, format.value_bits, format.method,
                                      Rotation::hadamard, 7, true, true, 1, 5});
    expect_as_on_decoded(cache, Tensor(3, 1, format.key_dim, 5));
    expect_as_on_decoded(cache, Tensor(2, 9, format.key_dim, 5));
  }
}

TEST(DeviceKV, RandomShapesAndOptionsMatchTheDefinition) {
  detail::Random random(11);
  for (uint64_t round = 0; round < (small() ? 24 : 200); ++round) {
    SCOPED_TRACE(round);
    const size_t heads = 1 + random.below(2);
    const size_t count = 1 + random.below(round % 4 == 0 ? 1500 : 300);
    const Tokens tokens = random_tokens(heads, count, 64, round);
    KVCache cache =
        tokens.cache({4, 3, Method::trellis, Rotation::hadamard, round, random.below(2) == 0,
                      random.below(2) == 0, random.below(80), random.below(80)});
    if (random.below(2) == 0) {  // This may leave a short coded page among the others.
      cache.crop(random.below(count));
      tokens.append_to(cache, cache.size(), count - cache.size());
    }
    const size_t most = round % 4 == 1 ? 40 : 3;
    const Tensor queries(heads * (1 + random.below(5)), 1 + random.below(std::min(count, most)), 64,
                         round + 500);
    const std::vector<float> sinks = gaussian(1, queries.heads, round).values;
    std::vector<uint8_t> mask;
    expect_as_on_decoded(cache, queries,
                         random_options(random, queries.tokens, count, sinks, mask));
  }
}

TEST(DeviceKV, AChunkSeesItselfExactlyAndThePastThroughItsCodes) {
  const Tokens tokens = random_tokens(1, 480, 64);
  const Uploaded queries(Tensor(2, 150, 64, 3));
  KVCache host(1, 64, {.exact_recent = 10});
  tokens.append_to(host, 0, 330);
  Tokens mixed = tokens;
  std::ranges::copy(decode(host).keys.values, mixed.keys.values.begin());
  std::ranges::copy(decode(host).values.values, mixed.values.values.begin());

  cuda::KVCache cache(host);
  Uploaded out = unwritten(2, 150, 64);
  cuda::extend(std::array{&cache}, queries.view(), Uploaded(tokens.keys).view(330, 150),
               Uploaded(tokens.values).view(330, 150), out.view<void>(), {.window = 200});
  EXPECT_LT(error(out.read(), attend(mixed, queries.host, {.window = 200})), kTolerance);
  host.append(tokens.keys.view(330, 150), tokens.values.view(330, 150), queries.host.view());
  EXPECT_TRUE(cache.to_host().to_bytes() == host.to_bytes());
}

TEST(DeviceKV, ABatchMayHaveAnyLengths) {
  constexpr size_t kBatch = 66;  // More than one launch takes.
  const Tokens past = random_tokens(1, 300, 64);
  const Uploaded step(Tensor(kBatch, 1, 64, 8));
  std::vector<KVCache> hosts;
  std::vector<cuda::KVCache> caches;
  for (size_t i = 0; i < kBatch; ++i) {
    hosts.emplace_back(1, 64, KVOptions{.exact_first = 0, .exact_recent = 0});
    past.append_to(hosts[i], 0, i % 32 == 1 ? 191 + i : i % 3);
    caches.emplace_back(hosts[i]);
  }
  std::vector<cuda::KVCache*> all;
  for (cuda::KVCache& cache : caches) all.push_back(&cache);
  Uploaded out = unwritten(kBatch, 1, 64);
  const cuda::Input input{step.values.data(), Scalar::float32, kBatch, 1, 1, 64};
  cuda::append(all, input, input, input);
  cuda::append(all, input, input, input);
  cuda::attend(all, input, {out.values.data(), Scalar::float32, kBatch, 1, 1, 64});
  out.read();
  for (size_t i = 0; i < kBatch; ++i) {
    Tensor own(1, 1, 64);
    std::ranges::copy(step.host.at(i, 0), own.values.begin());
    for (int twice = 0; twice < 2; ++twice) hosts[i].append(own.view(), own.view(), own.view());
    EXPECT_TRUE(caches[i].to_host().to_bytes() == hosts[i].to_bytes()) << i;
    EXPECT_LT(squared_distance(out.host.at(i, 0), attend(decode(hosts[i]), own).values), 1e-3) << i;
  }
}

TEST(DeviceKV, LogitsAreThoseOfTheDecodedKeys) {
  const KVCache host = awkward_tokens(1, 2500, 64, 64).cache({.exact_first = 3});
  const Tokens decoded = decode(host);
  cuda::KVCache cache(host);
  const AttentionOptions options{.scale = 0.5F, .window = 2400};
  for (const size_t tokens : {1, 6}) {
    const Tensor queries(3, tokens, 64, 4);
    Uploaded out = unwritten(3, tokens, 2501);
    cuda::logits(std::array{&cache}, Uploaded(queries).view(), out.view<void>(), options);
    out.read();
    for (size_t row = 0; row < 3 * tokens; ++row) {
      const std::span<const float> logits = out.host.at(row / tokens, row % tokens);
      for (size_t t = 0; t < 2500; ++t) {
        const double right = dot(queries.at(row / tokens, row % tokens), decoded.keys.at(0, t)) / 2;
        ASSERT_TRUE(sees(options, row % tokens, tokens, t, 2500) ? std::abs(logits[t] - right) < 0.1
                                                                 : logits[t] == -INFINITY)
            << row << " " << t << ": " << logits[t] << " for " << right;
      }
      EXPECT_TRUE(std::isnan(logits.back()));
    }
  }
}

TEST(DeviceKV, KeepsOffsetsTailsAndExtremeMagnitudes) {
  // Keys far from the origin, and in each page one token that weighs 2,000 times as much as each
  // other. Only the others hold a value in channel 0.
  Tokens tokens = random_tokens(1, 1024, 64);
  for (size_t t = 0; t < 1024; ++t) {
    tokens.keys.at(0, t)[0] = t % 64 == 9 ? std::log(2000.0F) : 0;
    tokens.keys.at(0, t)[1] += 300;
    tokens.values.at(0, t)[0] += t % 64 == 9 ? 0 : 300;
  }
  for (const size_t rows : {1, 17}) {
    Tensor queries(rows, 1, 64);
    for (size_t head = 0; head < rows; ++head) queries.at(head, 0)[0] = 8;
    for (size_t head = 0; head < rows; ++head) queries.at(head, 0)[1] = 1;
    expect_as_on_decoded(tokens.cache(), queries, {}, 0.01);
    for (const float size : {0.0F, 1e-14F, 1e13F}) {
      Tokens scaled = random_tokens(1, 150, 64);
      for (float& value : scaled.keys.values) value *= size;
      for (float& value : scaled.values.values) value *= size;
      expect_as_on_decoded(scaled.cache({.exact_recent = 0}), Tensor(rows, 1, 64, 3),
                           {.scale = size > 0 ? 0.1F / size : 1});
    }
  }
}

TEST(DeviceKV, AQueryThatSeesNothingGivesZeros) {
  const std::vector<uint8_t> hidden(300);
  cuda::KVCache cache(random_tokens(1, 300, 64).cache());
  const Tensor queries(2, 1, 64, 4);
  for (const size_t columns : {0, 300}) {
    EXPECT_THAT(attend_on_device(cache, queries, {.mask = Rows(hidden.data(), 1, columns)}).values,
                testing::Each(0.0F));
  }
  cache.reset();
  EXPECT_THAT(attend_on_device(cache, queries, {.causal = false}).values, testing::Each(0.0F));
}

TEST(DeviceKV, CopiesShareTheirPastAndPartAsOnTheCpu) {
  KVCache host = random_tokens(1, 600, 64).cache({.exact_recent = 8});
  const std::vector<uint8_t> before = host.to_bytes();
  cuda::KVCache original(host);
  cuda::KVCache copy = original;
  EXPECT_LT(cuda::KVCache::total_nbytes(std::array<const cuda::KVCache*, 2>{&original, &copy}),
            original.nbytes() + 1000);
  const Tensor queries(2, 1, 64, 5);
  for (const size_t kept : {590, 400, 470}) {
    const Tokens more = random_tokens(1, 90, 64, kept);
    host.crop(kept);
    copy.crop(kept);
    more.append_to(host, 0, 90);
    append_on_device(copy, more);
    host.forget(kept / 3);
    copy.forget(kept / 3);
    EXPECT_TRUE(copy.to_host().to_bytes() == host.to_bytes());
    EXPECT_LT(error(attend_on_device(copy, queries, {.window = 250}),
                    attend(host, queries, {.window = 250})),
              0.04);
  }
  EXPECT_TRUE(original.to_host().to_bytes() == before);
  EXPECT_THAT([&] { attend_on_device(copy, queries); }, fails_with("are forgotten"));
}

TEST(DeviceKV, AGraphSeesTheTokensAddedAfterItsCapture) {
  const Recorder recorder;
  const Tokens tokens = random_tokens(1, 900, 64);
  const Uploaded keys(tokens.keys);
  const Uploaded values(tokens.values);
  const Uploaded queries(Tensor(4, 1, 64, 3));
  Uploaded out = unwritten(4, 1, 64);
  cuda::KVCache cache(1, 64);
  const std::array caches{&cache};
  const cuda::Call call{recorder.stream()};
  cuda::append(caches, keys.view(0, 2), values.view(0, 2));
  cuda::append(caches, keys.view(2, 1), values.view(2, 1), {}, call);
  const auto replay = recorder.capture([&] {
    cuda::attend(caches, queries.view(), out.view<void>(), {}, call);
    EXPECT_THAT([&] { cuda::append(caches, keys.view(), values.view(), {}, call); },
                fails_with("cannot be captured"));
  });
  for (const size_t count : {0, 1, 896}) {
    cuda::append(caches, keys.view(cache.size(), count), values.view(cache.size(), count), {},
                 call);
    replay();
    EXPECT_LT(error(out.read(), attend(decode(cache.to_host()), queries.host)), kTolerance);
  }
}

TEST(DeviceKV, BadValuesAreRefusedOrElseShow) {
  for (const bool in_keys : {true, false}) {
    Tokens tokens = random_tokens(2, 80, 64);
    (in_keys ? tokens.keys : tokens.values).at(1, 7)[3] = in_keys ? INFINITY : NAN;
    for (const size_t recent : {0, 100}) {
      cuda::KVCache cache(2, 64, {.exact_recent = recent});
      EXPECT_THAT([&] { append_on_device(cache, tokens); },
                  fails_with(in_keys ? "keys of head 1, token 7 have infinity at channel 3"
                                     : "values of head 1, token 7 have NaN"));
      EXPECT_EQ(cache.size(), 0U);
      append_on_device(cache, tokens, {.check = false});
      const Tensor out = attend_on_device(cache, Tensor(2, 1, 64, 4));
      EXPECT_TRUE(std::isfinite(length(out.at(0, 0))));
      EXPECT_TRUE(std::isnan(out.at(1, 0)[0]));
      EXPECT_THAT([&] { (void)cache.to_host(); }, fails_with("not finite"));
    }
  }
}

TEST(DeviceKV, ALackOfMemoryChangesNothing) {
  if (!emulated()) GTEST_SKIP() << "only the emulation can fail on request";
  const Uploaded step(Tensor(2, 70, 64, 8));
  for (const size_t tokens : {1, 70}) {
    const KVCache host = random_tokens(1, 60, 64).cache({.exact_first = 0, .exact_recent = 0});
    cuda::KVCache first(host);
    cuda::KVCache second = first;
    const cuda::Input input{step.values.data(), Scalar::float32, 2, 1, tokens, 64};
    int successes = 0;
    for (;; ++successes) {
      fail_allocation_after(successes);
      try {
        cuda::append(std::array{&first, &second}, input, input, {}, {.check = false});
        break;
      } catch (const std::bad_alloc&) {
        ASSERT_TRUE(first.to_host().to_bytes() == host.to_bytes()) << successes;
        ASSERT_TRUE(second.to_host().to_bytes() == host.to_bytes()) << successes;
      }
    }
    fail_allocation_after(-1);
    EXPECT_GT(successes, 0);
    const Tensor queries(1, 1, 64, 2);
    EXPECT_LT(error(attend_on_device(first, queries), attend(decode(first.to_host()), queries)),
              kTolerance);
  }
}

TEST(DeviceKV, RefusesWhatItDoesNotServe) {
  for (const size_t dim : {48, 72, 272}) {
    EXPECT_THAT([&] { cuda::KVCache(1, dim); }, fails_with("a multiple of 16 from 64 to 256"));
  }
  EXPECT_THAT([] { cuda::KVCache(1, 64, {.method = Method::prod}); }, fails_with("'prod'"));
  cuda::KVCache cache(1, 64);
  cuda::KVCache other(1, 64, {.key_bits = 3});
  const OnDevice<float> zeros(128, 0);
  const cuda::Input two{zeros.data(), Scalar::float32, 2, 1, 1, 64};
  const auto appending = [&](const std::vector<cuda::KVCache*>& caches) {
    return [=] { cuda::append(caches, two, two); };
  };
  EXPECT_THAT(appending({&cache}), fails_with("must have shape (1, 1, 1, 64), got (2, 1, 1, 64)"));
  EXPECT_THAT(appending({&cache, &cache}), fails_with("named twice"));
  EXPECT_THAT(appending({&cache, &other}), fails_with("cache 1 has another shape"));
  EXPECT_THAT(appending({}), fails_with("no caches"));
  EXPECT_THAT([&] { attend_on_device(cache, Tensor(1, 1, 64)); }, fails_with("has only 0"));
}

}  // namespace
}  // namespace rotaq::test
