// Encoding and search, where the CPU is the reference.

#include <numeric>
#include <set>

#include "device.h"
#include "support.h"

namespace rotaq::test {
namespace {

std::vector<uint8_t> encode_on_device(const Quantizer& quantizer, const Matrix& x,
                                      const cuda::Call& call = {}) {
  const OnDevice<float> rows(x.values);
  const OnDevice<uint8_t> codes(x.count * quantizer.code_size(), 0xAB);
  cuda::Quantizer(quantizer).encode({rows.data(), x.count, x.dim}, codes.span(), call);
  return codes.read();
}

void expect_same_codes(size_t dim, const CodecOptions& options, const Matrix& x, bool centred) {
  SCOPED_TRACE(describe(dim, options));
  const Matrix center = gaussian(1, centred ? dim : 0, 77);
  const Quantizer quantizer(dim, options, center.values);
  EXPECT_TRUE(encode_on_device(quantizer, x) == encode(quantizer, x));
}

TEST(DeviceEncode, GivesTheCpusCodesAtEveryWidth) {
  Matrix x = gaussian(34, 100);
  for (size_t i = 0; i < 300; ++i) x.values[i] = std::pow(x.values[i], 9.0F);
  for (const Method method : {Method::trellis, Method::unbiased, Method::mse}) {
    for (const double bits : {1.0, 1.5, 2.0, 2.3, 3.0, 4.0, 4.5, 5.0, 6.0, 7.0, 7.9, 8.0}) {
      expect_same_codes(100, {bits, method, Rotation::hadamard, 3}, x, bits != std::floor(bits));
    }
  }
}

TEST(DeviceEncode, GivesTheCpusCodesAtEveryDimension) {
  for (const size_t dim : {64, 65, 80, 127, 128, 200, 384, 768, 1023, 1536, 3072, 8192}) {
    expect_same_codes(dim, {dim % 2 == 0 ? 4 : 2.5}, gaussian(3, dim, dim), dim % 3 != 0);
  }
}

// Rows whose rotation has long stretches of extreme values drive the trellis's metrics to their
// limits.
TEST(DeviceEncode, GivesTheCpusCodesForSpikesInTheRotatedSpace) {
  constexpr size_t kDim = 256;
  Matrix basis(kDim, kDim);
  for (size_t i = 0; i < kDim; ++i) basis[i][i] = 1;
  const Matrix columns = rotate(Quantizer(kDim), basis);
  Matrix rotated = gaussian(64, kDim);
  Matrix x(64, kDim);
  for (size_t r = 0; r < 64; ++r) {
    for (size_t j = 0; j < kDim; ++j) {
      float& value = rotated[r][j];
      if ((j + 3 * r) % kDim < 4 + r / 2) value = r % 2 == 0 ? 30 : std::copysign(30.0F, value);
    }
    for (size_t i = 0; i < kDim; ++i) x[r][i] = static_cast<float>(dot(columns[i], rotated[r]));
  }
  for (int bits = 1; bits <= 8; ++bits) expect_same_codes(kDim, {double(bits)}, x, false);
}

TEST(DeviceEncode, GivesTheCpusCodesForManyRowsOfAnyMagnitude) {
  Matrix x = gaussian(small() ? 1200 : 100000, 64);
  const float sizes[] = {0, 1e-42F, 1e-34F, 1e-20F, 1e16F, 1};
  for (size_t i = 0; i < 12 * x.dim; ++i) x.values[i] *= sizes[i / x.dim % 6];
  expect_same_codes(64, {}, x, false);
  x.count = 12;
  x.values.resize(12 * x.dim);
  expect_same_codes(64, {}, x, true);
}

TEST(DeviceEncode, ReadsHalvesWithAStride) {
  std::vector<uint16_t> bits(5 * 99);
  detail::Random random(2);
  for (uint16_t& value : bits) value = random.bits() & 0xBFFF;
  const Quantizer quantizer(96);
  for (const Scalar type : {Scalar::float16, Scalar::bfloat16}) {
    std::vector<uint8_t> right(5 * quantizer.code_size());
    quantizer.encode({bits.data(), type, 5, 96, 198}, right);
    const OnDevice<uint8_t> codes(right.size(), 0);
    cuda::Quantizer(quantizer).encode({OnDevice(bits).data(), type, 5, 96, 198}, codes.span());
    EXPECT_EQ(codes.read(), right);
  }
}

TEST(DeviceEncode, NamesTheFirstBadRow) {
  Matrix x = gaussian(70, 64);
  const Quantizer quantizer(64);
  x[50][0] = 1e19F;
  EXPECT_THAT([&] { encode_on_device(quantizer, x); }, fails_with("row 50 has length"));
  x[17][3] = NAN;
  EXPECT_THAT([&] { encode_on_device(quantizer, x); }, fails_with("row 17 has NaN at column 3"));
  // Unchecked, it harms no other row.
  std::vector<uint8_t> codes = encode_on_device(quantizer, x, {.check = false});
  codes.resize(17 * quantizer.code_size());
  EXPECT_EQ(codes, encode(quantizer, gaussian(17, 64)));
  EXPECT_TRUE(encode_on_device(quantizer, Matrix(0, 64)).empty());
}

TEST(DeviceEncode, RefusesWhatItDoesNotServe) {
  const auto making = [](size_t dim, const CodecOptions& options, int device = 0) {
    return [=] { cuda::Quantizer(Quantizer(dim, options), device); };
  };
  EXPECT_THAT(making(64, {.method = Method::prod}), fails_with("the method 'prod'"));
  EXPECT_THAT(making(64, {.rotation = Rotation::rotor}), fails_with("got 'rotor'"));
  EXPECT_THAT(making(128, {.bits = 2.01, .outliers = {5}}), fails_with("outlier"));
  EXPECT_THAT(making(63, {}), fails_with("from 64 to 8192, got 63"));
  EXPECT_THAT(making(8193, {}), fails_with("got 8193"));
  EXPECT_THAT(making(64, {}, 99), fails_with("no device 99"));
  const cuda::Quantizer quantizer(Quantizer(64));
  const OnDevice<double> rows(64, 1);
  const OnDevice<uint8_t> codes(quantizer.code_size(), 0);
  const auto encoding = [&](const Rows& given) {
    return [&, given] { quantizer.encode(given, codes.span()); };
  };
  EXPECT_THAT(encoding({rows.data(), 1, 64}), fails_with("must be float32"));
  EXPECT_THAT(encoding({rows.data(), Scalar::float32, 1, 65}), fails_with("must have 64 values"));
  EXPECT_THAT(encoding({rows.data(), Scalar::float32, 2, 64}), fails_with("room for 2 x"));
  EXPECT_THAT(encoding({codes.data() + 1, Scalar::float32, 1, 64}), fails_with("not aligned"));
}

struct Found {
  Found(const cuda::Index& index, const Matrix& queries, size_t k, const cuda::Call& call = {}) {
    const OnDevice<float> device_scores(queries.count * k, NAN);
    const OnDevice<int64_t> device_ids(queries.count * k, -7);
    index.search({OnDevice(queries.values).data(), queries.count, queries.dim}, k,
                 device_scores.span(), device_ids.span(), call);
    scores = device_scores.read();
    ids = device_ids.read();
  }

  std::vector<float> scores;
  std::vector<int64_t> ids;
};

// Each score is the CPU's for that id, and the CPU's for that rank. Near ties may change places.
void expect_as_on_cpu(const Index& index, const Matrix& queries, size_t k) {
  const Found found(cuda::Index(index), queries, k);
  const Results all = index.search(queries.rows(), index.size(), {.exhaustive = true});
  const auto& ids = std::get<std::vector<int64_t>>(all.ids);
  for (size_t q = 0; q < queries.count; ++q) {
    const float* right = &all.scores[all.offsets[q]];
    const int64_t* order = &ids[all.offsets[q]];
    const double slack = 1e-3 * std::abs(right[0] - right[index.size() - 1]);
    const std::set<int64_t> distinct(&found.ids[q * k], &found.ids[q * k] + k);
    ASSERT_EQ(distinct.size(), k);
    for (size_t i = 0; i < k; ++i) {
      const size_t rank = std::find(order, order + index.size(), found.ids[q * k + i]) - order;
      ASSERT_LT(rank, index.size());
      ASSERT_NEAR(found.scores[q * k + i], right[rank], slack) << q << " " << i;
      ASSERT_NEAR(found.scores[q * k + i], right[i], slack) << q << " " << i;
    }
  }
}

Matrix around_a_centre(size_t count, size_t dim, uint64_t seed) {
  Matrix x = gaussian(count, dim, seed);
  for (size_t i = 0; i < x.values.size(); ++i) x.values[i] += i % dim % 3 == 0 ? 2 : -0.5F;
  return x;
}

TEST(DeviceSearch, MatchesTheCpuInEveryMetricAndWidth) {
  size_t turn = 0;
  for (const double bits : {1.0, 1.5, 2.0, 3.0, 3.3, 4.0}) {
    for (const size_t dim : {100, 400}) {
      const Metric metric = kMetrics[turn++ % 3];
      SCOPED_TRACE(describe(dim, {bits}) + ", " + std::string(name(metric)));
      Index index(dim, {.bits = bits, .metric = metric});
      index.add(around_a_centre(333, dim, 1).rows());
      expect_as_on_cpu(index, around_a_centre(3, dim, 2), 7);
    }
  }
}

TEST(DeviceSearch, ServesAnyNumberOfQueriesAndResults) {
  Index index(64);
  index.add(gaussian(small() ? 3000 : 300000, 64).rows());
  expect_as_on_cpu(index, gaussian(1, 64, 2), 1);
  expect_as_on_cpu(index, gaussian(9, 64, 2), 100);
  expect_as_on_cpu(index, gaussian(2, 64, 2), cuda::kMaxK);
  Index small(64);
  small.add(gaussian(70, 64).rows());
  expect_as_on_cpu(small, gaussian(259, 64, 2), 3);
}

TEST(DeviceSearch, KeepsTheBestWhenEachRowBeatsThoseBefore) {
  const Matrix query = gaussian(1, 64, 2);
  Matrix x(5000, 64);
  for (size_t i = 0; i < x.values.size(); ++i) {
    x.values[i] = query.values[i % 64] * static_cast<float>(i - i % 128);  // Each comes twice.
  }
  Index index(64, {.metric = Metric::ip, .center = false});
  index.add(x.rows());
  EXPECT_THAT(Found(cuda::Index(index), query, 5).ids,
              testing::ElementsAre(4998, 4999, 4996, 4997, 4994));
}

TEST(DeviceSearch, HoldsTheLiveRowsOfOneMoment) {
  Index index(128, {.metric = Metric::l2});
  EXPECT_THAT(Found(cuda::Index(index), gaussian(1, 128), 2).ids, testing::ElementsAre(-1, -1));
  std::vector<int64_t> ids(200);
  std::iota(ids.begin(), ids.end(), int64_t{1} << 40);
  const Matrix x = gaussian(200, 128);
  index.add(x.rows(), ids);
  index.remove(std::vector(ids.begin(), ids.begin() + 50));
  expect_as_on_cpu(index, gaussian(2, 128), 150);

  const cuda::Index before(index);
  index.remove(ids);
  EXPECT_EQ(before.size(), 150U);
  const Found found(before, gaussian(1, 128, 5), 152);
  EXPECT_GE(found.ids[149], ids[50]);
  EXPECT_THAT(std::span(found.ids).last(2), testing::Each(-1));
  EXPECT_EQ(found.scores.back(), INFINITY);
}

TEST(DeviceSearch, RefusesWhatItDoesNotServe) {
  const auto moving = [](const IndexOptions& options) {
    return [=] { cuda::Index(Index(64, options), 0); };
  };
  EXPECT_THAT(moving({.bits = 4.5}), fails_with("up to 4 bits"));
  EXPECT_THAT(moving({.method = Method::mse}), fails_with("got 'mse'"));
  Index named(64);
  named.add(gaussian(1, 64).rows(), std::vector<std::string>{"a"});
  EXPECT_THAT([&] { cuda::Index(named, 0); }, fails_with("only integer ids"));

  Index index(64);
  index.add(gaussian(9, 64).rows());
  const cuda::Index moved(index);
  Matrix queries = gaussian(3, 64);
  EXPECT_THAT([&] { Found(moved, queries, 1025); }, fails_with("from 1 to 1024"));
  queries[1][5] = INFINITY;
  EXPECT_THAT([&] { Found(moved, queries, 1); }, fails_with("query 1 has infinity at column 5"));
  EXPECT_THAT(Found(moved, queries, 1, {.check = false}).ids, testing::ElementsAre(0, -1, 2));
}

TEST(DeviceGraphs, ReplayEncodingAndSearch) {
  const Matrix x = gaussian(40, 64);
  Index index(64);
  index.add(x.rows());
  const Quantizer quantizer(64);
  const cuda::Index moved(index);
  const cuda::Quantizer encoder(quantizer);
  const OnDevice<float> rows(x.values);
  const OnDevice<uint8_t> codes(40 * quantizer.code_size(), 0);
  const OnDevice<float> scores(2, 0);
  const OnDevice<int64_t> ids(2, -7);
  const Recorder recorder;
  const auto replay = recorder.capture([&] {
    encoder.encode({rows.data(), 40, 64}, codes.span(), {recorder.stream()});
    moved.search({rows.data(), 2, 64}, 1, scores.span(), ids.span(), {recorder.stream()});
  });
  EXPECT_THAT(ids.read(), testing::Each(-7));
  replay();
  replay();
  EXPECT_EQ(codes.read(), encode(quantizer, x));
  EXPECT_THAT(ids.read(), testing::ElementsAre(0, 1));
}

}  // namespace
}  // namespace rotaq::test
