#include <bit>
#include <filesystem>
#include <thread>

#include "base/bytes.h"
#include "kv_support.h"

namespace rotaq::test {
namespace {

// The trellis's relative error at 4 bits and a short run, with a margin.
constexpr double kUsualError = 0.088;
constexpr KVOptions kAllCoded{.exact_first = 0, .exact_recent = 0};

TEST(KVCache, DefaultsAreOver3Point3TimesSmallerThan16BitsAt8k) {
  for (const size_t count : {8192, 8197}) {
    EXPECT_GT(3.0 * count * 64 * 4 / random_tokens(3, count, 64).cache().nbytes(), 3.3);
  }
}

TEST(KVCache, ACopyCostsLittleUntilItIsChanged) {
  const KVCache cache = random_tokens(2, 2000, 64).cache();
  KVCache copy = cache;
  const std::array<const KVCache*, 2> both{&cache, &copy};
  EXPECT_LT(KVCache::total_nbytes(both), 1.01 * cache.nbytes());
  random_tokens(2, 2000, 64, 5).append_to(copy, 0, 2000);
  EXPECT_GT(KVCache::total_nbytes(both), copy.nbytes());
}

TEST(KVCache, KeepsTheFirstAndRecentTokensExact) {
  const Tokens tokens = random_tokens(1, 300, 32);
  const Tokens seen = decode(tokens.cache({.exact_first = 70, .exact_recent = 100}));
  for (size_t t = 0; t < 300; ++t) {
    const bool coded = t >= 70 && t < 198;
    EXPECT_EQ(squared_distance(seen.keys.at(0, t), tokens.keys.at(0, t)) > 1e-6, coded) << t;
    EXPECT_EQ(squared_distance(seen.values.at(0, t), tokens.values.at(0, t)) > 1e-6, coded) << t;
  }
}

TEST(KVCache, CodesDependOnNeitherBatchesNorInstructionSet) {
  const Tokens tokens = random_tokens(2, 700, 40);
  const Tensor queries(4, 700, 40, 3);
  const auto in_steps_of = [&](size_t step) {
    KVCache cache(2, 40, {.key_bits = 3.5});
    for (size_t first = 0; first < 700; first += step) {
      cache.append(tokens.keys.view(first, step), tokens.values.view(first, step),
                   queries.view(first, step));
    }
    return cache.to_bytes();
  };
  const std::vector<uint8_t> whole = in_steps_of(700);
  on_each_isa([&] {
    EXPECT_EQ(in_steps_of(1), whole);
    EXPECT_EQ(in_steps_of(100), whole);
  });
}

TEST(KVCache, AHugeValueNeitherOverflowsNorSpoilsItsPage) {
  Tokens tokens = random_tokens(1, 128, 64);
  tokens.keys.at(0, 9)[3] = tokens.values.at(0, 9)[3] = -70000;
  Tokens seen = decode(tokens.cache(kAllCoded));
  for (const auto side : {&Tokens::keys, &Tokens::values}) {
    EXPECT_NEAR((seen.*side).at(0, 9)[3], -70000, 700);
    std::ranges::copy((tokens.*side).at(0, 9), (seen.*side).at(0, 9).begin());
    EXPECT_LT(squared_distance((seen.*side).values, (tokens.*side).values) / (127 * 64),
              kUsualError * kUsualError);
  }
}

TEST(KVCache, HadamardRotatedInputHasTheUsualError) {
  Tokens tokens = random_tokens(1, 128, 128);
  for (size_t i = 0; i < tokens.keys.values.size(); ++i) {
    tokens.keys.values[i] = tokens.values.values[i] = std::popcount(i / 128 & i % 128) % 2 ? -1 : 1;
  }
  const Tokens seen = decode(tokens.cache(kAllCoded));
  EXPECT_LT(error(seen.keys, tokens.keys), kUsualError);
  EXPECT_LT(error(seen.values, tokens.values), kUsualError);
}

TEST(KVCache, DroppedExactTokensLeaveNoTrace) {
  const Tokens tokens = random_tokens(2, 2, 16);
  KVCache cache(2, 16);
  tokens.append_to(cache, 0, 1);
  random_tokens(2, 3, 16, 7).append_to(cache, 0, 3);
  cache.crop(1);
  tokens.append_to(cache, 1, 1);
  EXPECT_EQ(cache.to_bytes(), tokens.cache().to_bytes());
}

TEST(KVCache, RandomAppendsCropsAndCopiesFollowAPlainModel) {
  struct Beam {
    KVCache cache;
    Tokens tokens;
  };
  constexpr size_t kDim = 24;
  detail::Random random(5);
  std::vector<Beam> beams(
      3, {KVCache(1, kDim, {8, 8, Method::trellis, Rotation::hadamard, 0, true, true, 5, 20}),
          random_tokens(1, 0, kDim)});
  const auto resize = [](Tensor& tensor, size_t count) {
    tensor.values.resize(count * kDim);
    tensor.tokens = count;
  };
  for (uint64_t step = 0; step < 300; ++step) {
    auto& [cache, tokens] = beams[random.below(3)];
    const size_t size = cache.size();
    const uint32_t choice = random.below(8);
    if (choice == 0) {
      beams[random.below(3)] = {KVCache(cache), tokens};
    } else if (choice == 1) {
      cache = KVCache::from_bytes(cache.to_bytes());
    } else if (choice < 4) {
      const Tokens before = decode(cache);
      cache.crop(size - random.below(std::min<size_t>(size, 150) + 1));
      resize(tokens.keys, cache.size());
      resize(tokens.values, cache.size());
      const Tokens after = decode(cache);
      ASSERT_TRUE(std::equal(after.keys.values.begin(), after.keys.values.end(),
                             before.keys.values.begin()));
    } else {
      const Tokens more = random_tokens(1, 1 + random.below(choice == 4 ? 1 : 150), kDim, step);
      more.append_to(cache, 0, more.keys.tokens);
      for (const auto side : {&Tokens::keys, &Tokens::values}) {
        resize(tokens.*side, cache.size());
        std::ranges::copy((more.*side).values, (tokens.*side).at(0, size).begin());
      }
    }
    for (const Beam& beam : beams) {
      ASSERT_EQ(beam.cache.size(), beam.tokens.keys.tokens);
      const Tensor queries(2, std::min<size_t>(beam.cache.size(), 2), kDim, step);
      ASSERT_LT(error(attend(beam.cache, queries), attend(beam.tokens, queries)), 0.02) << step;
    }
  }
}

TEST(KVCache, ForgettingFreesPagesAndKeepsPositions) {
  KVCache cache = random_tokens(2, 2000, 32).cache({.key_bits = 6, .value_bits = 6});
  const Tensor queries(2, 3, 32, 3);
  const Tensor before = attend(cache, queries, {.window = 300});
  const size_t bytes = cache.nbytes();
  cache.forget(2000 - 302);
  EXPECT_EQ(cache.size(), 2000U);
  EXPECT_EQ(cache.start(), 1668U);
  EXPECT_LT(cache.nbytes(), bytes / 2);
  cache = KVCache::from_bytes(cache.to_bytes());
  EXPECT_EQ(attend(cache, queries, {.window = 300}).values, before.values);
  EXPECT_THAT([&] { attend(cache, queries); }, fails_with("forgotten"));
  EXPECT_THAT([&] { cache.crop(1000); }, fails_with("forgotten"));
  cache.reset();
  EXPECT_EQ(cache.to_bytes(), KVCache(2, 32, cache.options()).to_bytes());
}

TEST(KVCache, BadInputIsNamedAndChangesNothing) {
  EXPECT_THAT([] { KVCache(0, 64); }, fails_with("kv_heads must be from 1"));
  EXPECT_THAT([] { KVCache(1, 64, {.key_bits = 1}); }, fails_with("key_bits must be from 2 to 8"));
  EXPECT_THAT([] { KVCache(1, 64, {.value_bits = NAN}); }, fails_with("value_bits"));
  KVCache cache = random_tokens(2, 150, 16).cache();
  const std::vector<uint8_t> before = cache.to_bytes();
  for (const size_t count : {1, 600}) {
    const Tensor good(2, count, 16, 1);
    Tensor bad = good;
    Tensor out = good;
    bad.at(1, count - 1)[7] = NAN;
    const std::string place =
        " of head 1, token " + std::to_string(count - 1) + " have NaN at channel 7";
    EXPECT_THAT([&] { cache.append(good.view(), bad.view()); }, fails_with("values" + place));
    EXPECT_THAT([&] { cache.append(good.view(), good.view(), bad.view()); },
                fails_with("queries" + place));
    EXPECT_THAT([&] { cache.extend(bad.view(), good.view(), good.view(), out.values); },
                fails_with("queries" + place));
    bad.at(1, count - 1)[7] = 1e20F;
    EXPECT_THAT([&] { cache.append(bad.view(), good.view()); }, fails_with("above the limit"));
  }
  const Tensor one(2, 1, 16, 1);
  const std::vector<uint8_t> mask(151, 1);
  EXPECT_THAT([&] { cache.append(one.view(), Tensor(2, 2, 16).view()); },
              fails_with("values must have shape (2, 1, 16), got (2, 2, 16)"));
  EXPECT_THAT([&] { attend(cache, Tensor(3, 1, 16)); }, fails_with("a multiple of 2 heads"));
  EXPECT_THAT([&] { attend(cache, Tensor(2, 151, 16)); }, fails_with("has only 150"));
  EXPECT_THAT([&] { attend(cache, one, {.window = 0}); }, fails_with("window"));
  EXPECT_THAT([&] { attend(cache, one, {.softcap = -1.0F}); }, fails_with("softcap"));
  EXPECT_THAT([&] { attend(cache, one, {.sinks = one.values}); }, fails_with("sinks"));
  EXPECT_THAT([&] { attend(cache, one, {.mask = Rows(mask.data(), 1, 151)}); }, fails_with("mask"));
  EXPECT_THAT([&] { cache.attend(one.view(), {}); }, fails_with("output"));
  EXPECT_THAT([&] { cache.crop(151); }, fails_with("cannot keep 151"));
  EXPECT_EQ(cache.to_bytes(), before);
}

TEST(KVCache, ThreadsMayAttendAndCopyWhileOneAppends) {
  const Tokens tokens = random_tokens(2, 600, 32);
  const Tensor query(2, 1, 32, 3);
  KVCache cache(2, 32);
  tokens.append_to(cache, 0, 1);
  std::thread reader([&] {
    for (int i = 0; i < 300; ++i) {
      EXPECT_GT(length(attend(cache, query).values), 0);
      KVCache branch = cache;
      branch.append(query.view(), query.view());
    }
  });
  for (size_t t = 1; t < 600; ++t) tokens.append_to(cache, t, 1);
  reader.join();
  EXPECT_EQ(cache.to_bytes(), tokens.cache().to_bytes());
}

TEST(KVFile, ALoadedCacheGoesOnAsTheSavedOne) {
  const auto path = std::filesystem::path(testing::TempDir()) / "rotaq_kv_file_test.rqkv";
  const Tokens tokens = random_tokens(2, 900, 48);
  KVCache cache(2, 48, {.key_bits = 3.5, .value_bits = 2.5, .seed = 9});
  cache.append(tokens.keys.view(0, 500), tokens.values.view(0, 500), tokens.keys.view(0, 500));
  cache.save(path);
  KVCache loaded = KVCache::load(path);
  std::filesystem::remove(path);
  EXPECT_EQ(loaded.options(), cache.options());
  for (KVCache* each : {&cache, &loaded}) tokens.append_to(*each, 500, 400);
  EXPECT_EQ(loaded.to_bytes(), cache.to_bytes());
  EXPECT_THROW(KVCache::load(path), std::filesystem::filesystem_error);
}

TEST(KVFile, AnyDamageIsRefused) {
  const std::vector<uint8_t> good = random_tokens(1, 70, 4).cache({.exact_recent = 0}).to_bytes();
  for (size_t at = 0; at < good.size(); ++at) {
    std::vector<uint8_t> bad = good;
    bad[at] ^= 0x10;
    EXPECT_THROW(KVCache::from_bytes(bad), FormatError) << at;
    EXPECT_THROW(KVCache::from_bytes({good.data(), at}), FormatError) << at;
  }
}

TEST(KVFile, DamageWithAValidChecksumIsRefusedOrHarmless) {
  const Tokens tokens = random_tokens(1, 140, 4);
  const std::vector<uint8_t> good = tokens.cache({.exact_recent = 0}).to_bytes();
  const size_t end = good.size() - sizeof(uint64_t);
  detail::Random random(3);
  size_t refused = 0;
  for (size_t round = 0; round < 3000; ++round) {
    std::vector<uint8_t> bad = good;
    bad[random.below(round % 2 == 0 ? 200 : end)] = static_cast<uint8_t>(random.bits());
    detail::store_unaligned(&bad[end], detail::checksum({bad.data(), end}));
    try {
      KVCache cache = KVCache::from_bytes(bad);
      const Tensor out = attend(cache, Tensor(1, 1, 4, 1), {.window = 140});
      ASSERT_TRUE(std::isfinite(length(out.values))) << round;
      tokens.append_to(cache, 0, 140);
      ASSERT_TRUE(std::isfinite(length(decode(cache).keys.values))) << round;
    } catch (const FormatError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 300U);
}

TEST(KVFile, TheBytesAreStable) {
  KVCache cache(2, 24, {.key_bits = 3.5, .exact_recent = 10});
  const Tokens tokens = random_tokens(2, 200, 24);
  cache.append(tokens.keys.view(), tokens.values.view(), Tensor(4, 200, 24, 3).view());
  EXPECT_EQ(detail::checksum(cache.to_bytes()), 5671274626931143813U);
}

}  // namespace
}  // namespace rotaq::test
