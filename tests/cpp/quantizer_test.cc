#include <algorithm>
#include <bit>
#include <cstring>
#include <numbers>
#include <set>

#include "codec/codebook.h"
#include "rotaq/tiny.h"
#include "support.h"

namespace rotaq::test {
namespace {

// Lloyd-Max's distortion for a Gaussian, by width.
constexpr double kLloydMax[] = {1, 0.36338, 0.11748, 0.03455, 0.00950};

// The mean relative error, with the best scale for each row or with the stored one.
double distortion(const Quantizer& quantizer, const Matrix& x, bool best_scale) {
  const Matrix y = decode(quantizer, encode(quantizer, x));
  double total = 0;
  for (size_t r = 0; r < x.count; ++r) {
    const double energy = dot(x[r], x[r]);
    total += best_scale ? 1 - std::pow(dot(x[r], y[r]), 2) / (energy * dot(y[r], y[r]))
                        : squared_distance(x[r], y[r]) / energy;
  }
  return total / static_cast<double>(x.count);
}

template <class Body>
void for_each_setting(std::initializer_list<size_t> dims, std::initializer_list<double> widths,
                      const Body& body) {
  for (const size_t dim : dims) {
    for (const double bits : widths) {
      for (const Method method : kMethods) {
        for (const Rotation rotation : kRotations) {
          const CodecOptions options{bits, method, rotation, dim};
          SCOPED_TRACE(describe(dim, options));
          body(dim, options);
        }
      }
    }
  }
}

TEST(Rotation, KeepsInnerProducts) {
  for (const Rotation rotation : kRotations) {
    for (const size_t dim : {1, 2, 3, 7, 33, 64, 80, 200, 255, 1023, 1032, 4097, 65536}) {
      if (rotation == Rotation::dense && dim > 255) continue;
      SCOPED_TRACE(describe(dim, {.rotation = rotation}));
      const Matrix x = gaussian(2, dim);
      const Matrix y = rotate(Quantizer(dim, {.rotation = rotation}), x);
      EXPECT_EQ(y.dim, rotation == Rotation::padded_hadamard ? std::bit_ceil(dim) : dim);
      EXPECT_NEAR(length(y[0]) / length(x[0]), 1, 1e-5);
      EXPECT_NEAR(dot(y[0], y[1]), dot(x[0], x[1]), 1e-5 * length(x[0]) * length(x[1]));
    }
  }
}

TEST(Rotation, MakesStructuredRowsLookGaussian) {
  for (const size_t dim : {64, 80, 128, 200, 255, 384, 1000, 1023, 1032, 1536}) {
    const Quantizer quantizer(dim, {.bits = 3, .method = Method::mse});
    const double usual = distortion(quantizer, gaussian(256, dim), false);
    for (const size_t hot : {1, 2, 8}) {
      for (const size_t span : {dim, size_t{32}}) {
        Matrix x(256, dim);
        detail::Random random(hot);
        for (size_t i = 0; i < x.count * hot; ++i) x[i / hot][random.below(span)] = 1;
        EXPECT_LT(distortion(quantizer, x, false), 1.1 * usual) << dim << " " << hot << " " << span;
      }
    }
  }
}

TEST(Quantizer, GivesTheSameBytesOnEveryIsaThreadCountAndBatch) {
  for_each_setting({3, 200}, {1, 2.5, 4, 7}, [](size_t dim, const CodecOptions& options) {
    const Matrix x = gaussian(37, dim);
    const auto make = [&] { return Quantizer(dim, options, x[36]); };
    const Quantizer first = make();
    const std::vector<uint8_t> codes = encode(first, x);
    const Matrix decoded = decode(first, codes);
    on_each_isa([&] {
      const Quantizer quantizer = make();
      EXPECT_EQ(encode(quantizer, x), codes);
      EXPECT_EQ(decode(quantizer, codes).values, decoded.values);
    });
    std::vector<uint8_t> one(first.code_size());
    first.encode(x.rows().slice(33, 1), one);
    EXPECT_TRUE(std::equal(one.begin(), one.end(), &codes[33 * one.size()]));
  });
}

TEST(Quantizer, ScoresAreThoseOfTheDecodedRows) {
  for_each_setting(
      {1, 2, 7, 33, 257}, {1, 1.5, 3.5, 8}, [](size_t dim, const CodecOptions& options) {
        const Matrix x = gaussian(19, dim);
        const Matrix q = gaussian(2, dim, 2);
        const Quantizer quantizer(dim, options, dim % 2 == 1 ? x[0] : std::span<const float>());
        const std::vector<uint8_t> codes = encode(quantizer, x);
        const Matrix y = decode(quantizer, codes);
        Matrix products(q.count, x.count);
        quantizer.inner_products(q.rows(), codes, products.values);
        std::vector<float> cosines(x.count);
        std::vector<float> distances(x.count);
        quantizer.prepare(Rows(q[1]), Metric::cosine).score(codes, cosines);
        quantizer.prepare(Rows(q[1]), Metric::l2).score(codes, distances);
        for (size_t r = 0; r < x.count; ++r) {
          const double size = length(q[1]) * length(x[r]);
          const double plain = dot(q[1], y[r]);
          EXPECT_NEAR(products[1][r], plain, 1e-3 * size);
          EXPECT_NEAR(cosines[r], std::clamp(plain / size, -1.0, 1.0), 1e-3);
          EXPECT_NEAR(distances[r], std::max(0.0, dot(q[1], q[1]) + dot(x[r], x[r]) - 2 * plain),
                      2e-3 * size + 1e-5);
        }
      });
}

TEST(Quantizer, MseHasLloydMaxsDistortion) {
  const Matrix x = gaussian(200, 1024);
  for (int bits = 1; bits <= 4; ++bits) {
    const Quantizer quantizer(x.dim, {.bits = 1.0 * bits, .method = Method::mse});
    EXPECT_NEAR(distortion(quantizer, x, false) / kLloydMax[bits], 1, 0.03) << bits;
  }
  const Matrix many = gaussian(4000, 1024);
  EXPECT_LT(distortion(Quantizer(1024, {.bits = 8, .method = Method::mse}), many, false),
            2.72 * std::pow(4, -8));
  EXPECT_LT(distortion(Quantizer(1024, {.bits = 8}), x, false), 0.7 * 2.72 * std::pow(4, -8));
}

TEST(Quantizer, LloydMaxFitsTheExactDensity) {
  // In three dimensions a coordinate is uniform on [-1, 1]; in two, E|x| is 2 / pi.
  EXPECT_THAT(Quantizer(3, {.bits = 2, .method = Method::mse}).codebook(),
              testing::Pointwise(testing::FloatNear(1e-4F), {-0.75F, -0.25F, 0.25F, 0.75F}));
  EXPECT_NEAR(Quantizer(2, {.bits = 1, .method = Method::mse}).codebook()[1], 2 / std::numbers::pi,
              1e-4);
  const std::vector<float> levels = Quantizer(65536, {.bits = 2, .method = Method::mse}).codebook();
  EXPECT_NEAR(levels[2] * 256, 0.4528, 2e-4);
  EXPECT_NEAR(levels[3] * 256, 1.5104, 2e-4);
}

TEST(Quantizer, CodebooksAreOrderedAtEveryDimension) {
  for (int width = 1; width <= 8; ++width) {
    for (const size_t dim : {1, 2, 3, 4, 5, 9, 16, 17, 100, 65536}) {
      const auto book = detail::Codebook::make({width, false}, dim);
      EXPECT_EQ(std::ranges::adjacent_find(book->integers, std::greater_equal()),
                book->integers.end())
          << width << " bits, dim " << dim;
    }
  }
}

TEST(Quantizer, UsesEveryLevel) {
  const Matrix x = gaussian(2000, 1024);
  for (const Method method : {Method::trellis, Method::mse}) {
    for (int bits = 1; bits <= 8; ++bits) {
      const Quantizer quantizer(x.dim, {.bits = 1.0 * bits, .method = method});
      const std::vector<uint8_t> codes = encode(quantizer, x);
      const Matrix y = rotate(quantizer, decode(quantizer, codes));
      const std::vector<float> levels = quantizer.codebook();
      std::vector<bool> used(levels.size());
      for (size_t r = 0; r < x.count; ++r) {
        float scale = 0;
        std::memcpy(&scale, &codes[(r + 1) * quantizer.code_size() - 8], sizeof scale);
        for (const float value : y[r]) {
          used[std::ranges::lower_bound(levels, value / (scale * 32) - 2e-5F) - levels.begin()] =
              true;
        }
      }
      EXPECT_EQ(std::count(used.begin(), used.end(), false), 0) << name(method) << bits;
    }
  }
}

TEST(Quantizer, TrellisBeatsLloydMax) {
  constexpr double kRatio[] = {0, 0.85, 0.74, 0.69, 0.66};
  for (const size_t dim : {256, 1536}) {
    const Matrix x = gaussian(400000 / dim, dim);
    for (int bits = 1; bits <= 4; ++bits) {
      EXPECT_LT(distortion(Quantizer(dim, {.bits = 1.0 * bits}), x, true) / kLloydMax[bits],
                kRatio[bits]);
    }
  }
}

TEST(Quantizer, FractionalWidthsLieBetweenTheirNeighbours) {
  const Matrix x = gaussian(300, 385);
  for (const Method method : kMethods) {
    const auto at = [&](double bits) {
      return distortion(Quantizer(x.dim, {bits, method}), x, false);
    };
    EXPECT_NEAR(at(2.5) / ((at(2) + at(3)) / 2), 1, 0.06) << name(method);
  }
  EXPECT_EQ(Quantizer(128, {.bits = 2.5}).code_size(), 40 + 8);
}

TEST(Quantizer, OutlierChannelsGetTheExtraBit) {
  Matrix x = gaussian(300, 128);
  for (size_t i = 0; i < x.values.size(); i += 4) x.values[i] *= 10;
  const std::vector<uint32_t> outliers = outlier_channels(x.rows(), 2.25);
  ASSERT_EQ(outliers.size(), 32);
  EXPECT_EQ(outliers[31], 124);
  for (const Method method : kMethods) {
    const Quantizer split(128, {.bits = 2.25, .method = method, .outliers = outliers});
    EXPECT_LT(distortion(split, x, false),
              0.5 * distortion(Quantizer(128, {.bits = 2.25, .method = method}), x, false));
    EXPECT_EQ(encode(Quantizer::from_bytes(split.to_bytes()), x), encode(split, x));
  }
}

TEST(Quantizer, ProdHasThePapersInnerProductError) {
  const Matrix x = gaussian(400, 512);
  for (int bits = 1; bits <= 4; ++bits) {
    const Quantizer quantizer(x.dim, {.bits = 1.0 * bits, .method = Method::prod});
    // For a random unit query, d times the product's squared error is the vector's.
    EXPECT_NEAR(distortion(quantizer, x, false) / (std::numbers::pi / 2 * kLloydMax[bits - 1]), 1,
                0.03);
  }
}

TEST(Quantizer, OnlyMseIsBiased) {
  constexpr size_t kSeeds = 400;
  Matrix x = gaussian(2, 96);
  for (size_t i = 0; i < x.dim; ++i) x[1][i] += x[0][i];
  for (const Method method : kMethods) {
    double sum = 0;
    double squares = 0;
    for (uint64_t seed = 0; seed < kSeeds; ++seed) {
      const Quantizer quantizer(x.dim, {.bits = 1, .method = method, .seed = seed});
      const double ratio = dot(decode(quantizer, encode(quantizer, x))[0], x[1]) / dot(x[0], x[1]);
      sum += ratio;
      squares += ratio * ratio;
    }
    const double mean = sum / kSeeds;
    const double error = std::sqrt((squares / kSeeds - mean * mean) / kSeeds);
    EXPECT_NEAR(mean, method == Method::mse ? 2 / std::numbers::pi : 1, 3.5 * error + 0.003)
        << name(method);
  }
}

TEST(Quantizer, CentreTakesTheSharedDirectionOut) {
  Matrix x = gaussian(100, 256);
  for (float& value : x.values) value += 3;
  const std::vector<float> center(256, 1);
  EXPECT_LT(distortion(Quantizer(256, {}, center), x, false),
            0.12 * distortion(Quantizer(256), x, false));
}

TEST(Quantizer, TakesAnyMagnitudeAndZero) {
  const Matrix x = gaussian(8, 100);
  const Quantizer quantizer(100);
  for (const float gain : {1e-25F, 1e-11F, 1e11F}) {
    Matrix scaled = x;
    for (float& value : scaled.values) value *= gain;
    EXPECT_NEAR(distortion(quantizer, scaled, false) / distortion(quantizer, x, false), 1, 0.05);
  }
  for (const Method method : kMethods) {
    const Quantizer any(100, {.method = method});
    EXPECT_THAT(decode(any, encode(any, Matrix(1, 100))).values, testing::Each(0));
  }
}

TEST(Quantizer, ScoresScatteredCodesAndCodePairs) {
  const Matrix x = gaussian(300, 136);
  const Quantizer quantizer(x.dim, {.bits = 5});
  const std::vector<uint8_t> codes = encode(quantizer, x);
  const PreparedQuery query = quantizer.prepare(Rows(x[0]), Metric::l2);
  std::vector<float> together(x.count);
  query.score(codes, together);
  const std::vector<uint8_t> alone(codes.end() - static_cast<ptrdiff_t>(quantizer.code_size()),
                                   codes.end());
  const std::array<const uint8_t*, 2> pointers = {alone.data(), &codes[quantizer.code_size()]};
  std::array<float, 2> apart{};
  query.score(pointers, apart);
  EXPECT_THAT(apart, testing::ElementsAre(together.back(), together[1]));

  std::vector<float> pairs(x.count);
  quantizer.score_codes(alone, codes, Metric::cosine, pairs);
  for (size_t r = 0; r < x.count; ++r) {
    EXPECT_NEAR(pairs[r], dot(x[299], x[r]) / length(x[299]) / length(x[r]), 0.025);
  }
}

TEST(Quantizer, ManyQueriesScoreAsEachDoesAlone) {
  for_each_setting({7, 130}, {1, 3.5, 6.5}, [](size_t dim, const CodecOptions& options) {
    const Matrix x = gaussian(171, dim);
    const Matrix q = gaussian(7, dim, 2);
    const Quantizer quantizer(dim, options);
    const std::vector<uint8_t> codes = encode(quantizer, x);
    Matrix alone(q.count, x.count);
    for (size_t i = 0; i < q.count; ++i) quantizer.prepare(Rows(q[i])).score(codes, alone[i]);
    on_each_isa([&] {
      Matrix together(q.count, x.count);
      quantizer.inner_products(q.rows(), codes, together.values);
      EXPECT_TRUE(together.values == alone.values);
    });
  });
}

TEST(Quantizer, NamesWhatIsWrong) {
  EXPECT_THAT([] { Quantizer(0); }, fails_with("dim must be from 1 to 65536, got 0"));
  EXPECT_THAT([] { Quantizer(8, {.bits = 9}); }, fails_with("bits must be from 1 to 8, got 9"));
  EXPECT_THAT([] { Quantizer(8, {.bits = NAN}); }, fails_with("bits must be"));
  EXPECT_THAT([] { Quantizer(9000, {.method = Method::prod}); }, fails_with("at most 8192"));
  EXPECT_THAT([] { Quantizer(8, {.bits = 2.25, .outliers = {1, 1}}); }, fails_with("named twice"));
  const Quantizer quantizer(70);
  Matrix x = gaussian(200, 70);
  x[150][0] = INFINITY;
  EXPECT_THAT([&] { encode(quantizer, x); }, fails_with("row 150 has infinity at column 0"));
  x[97][69] = NAN;
  EXPECT_THAT([&] { encode(quantizer, x); }, fails_with("row 97 has NaN at column 69"));
  x[3][3] = 1e30F;
  EXPECT_THAT([&] { encode(quantizer, x); }, fails_with("row 3 has length 1e+30"));
  EXPECT_THAT([&] { encode(quantizer, Matrix(1, 71)); }, fails_with("must have 70 values, got 71"));
  EXPECT_THAT([&] { decode(quantizer, std::vector<uint8_t>(quantizer.code_size(), 255)); },
              fails_with("impossible scale"));
}

TEST(Quantizer, RefusesEveryDamagedByte) {
  const std::vector<uint8_t> bytes = Quantizer(5, {}, gaussian(1, 5)[0]).to_bytes();
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    std::vector<uint8_t> damaged = bytes;
    damaged[bit / 8] ^= 1U << (bit % 8);
    EXPECT_THROW(Quantizer::from_bytes(damaged), FormatError);
    EXPECT_THROW(Quantizer::from_bytes(std::span(bytes).first(bit / 8)), FormatError);
  }
}

TEST(Tiny, WritesTheLibrarysCodesAndFindsNeighbours) {
  for (const size_t dim : {1, 5, 100, 128, 1536}) {
    const Quantizer quantizer(dim, {1, Method::mse, Rotation::padded_hadamard, 42});
    Matrix x = gaussian(50, dim);
    for (float& value : x.values) value = std::round(value * 300);
    const std::vector<int16_t> integers(x.values.begin(), x.values.end());
    const size_t bytes = tiny::code_size(dim);
    std::vector<uint8_t> flips(bytes);
    std::vector<uint8_t> signs(x.count * bytes);
    std::vector<int32_t> work(tiny::padded_dim(dim));
    tiny::make_flips(dim, 42, flips.data());
    const std::vector<uint8_t> codes = encode(quantizer, x);
    for (size_t r = 0; r < x.count; ++r) {
      tiny::encode(&integers[r * dim], dim, flips.data(), work.data(), &signs[r * bytes]);
      ASSERT_EQ(tiny::distance(&signs[r * bytes], &codes[r * quantizer.code_size()], bytes), 0);
    }
    if (dim < 100) continue;

    std::array<tiny::Match, 5> best{};
    ASSERT_EQ(tiny::search(&signs[7 * bytes], signs.data(), 50, dim, 5, best.data()), 5);
    std::multiset<uint32_t> distances;
    for (size_t r = 0; r < x.count; ++r) {
      distances.insert(tiny::distance(&signs[7 * bytes], &signs[r * bytes], bytes));
    }
    EXPECT_EQ(best[0].row, 7);
    EXPECT_EQ(best[4].distance, *std::next(distances.begin(), 4));

    std::vector<uint8_t> received(codes.size());
    quantizer.codes_from_signs(signs, received);
    std::vector<float> scores(x.count);
    quantizer.prepare(Rows(x[7]), Metric::cosine).score(received, scores);
    EXPECT_EQ(std::ranges::max_element(scores) - scores.begin(), 7);
    EXPECT_NEAR(scores[7], 2 / std::numbers::pi, 0.06);
  }
}

}  // namespace
}  // namespace rotaq::test
