// The codec's kernels against plain references, on every instruction set.

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "codec/encode.h"
#include "codec/scan.h"
#include "codec/walsh.h"
#include "simd/byte_matrix.h"
#include "simd/floats.h"
#include "support.h"

namespace rotaq::test {
namespace {

using detail::Buffer;
using detail::Codebook;
using detail::CodeRef;
using detail::Format;

// The numbers of a run's levels, read as docs/formats.md says.
std::vector<size_t> plain_numbers(const detail::Run& run, const uint8_t* code) {
  std::vector<size_t> numbers;
  unsigned path = 0;
  for (size_t j = 0; j < run.count; ++j) {
    size_t stored = 0;
    for (int p = 0; p < run.format().width; ++p) {
      stored = 2 * stored + ((code[p * run.plane_bytes() + j / 8] >> (j % 8)) & 1);
    }
    path = 2 * path + (stored & 1);
    const size_t subset = 2 * (std::popcount(path & 013U) % 2) + std::popcount(path & 04U) % 2;
    numbers.push_back(run.format().trellis ? stored / 2 * 4 + subset : stored);
  }
  return numbers;
}

// The least squared error that the format allows, by exhaustive search in doubles.
double plain_least_error(const Codebook& book, std::span<const float> x) {
  constexpr double kNever = std::numeric_limits<double>::infinity();
  std::array<double, 8> metrics{0, kNever, kNever, kNever, kNever, kNever, kNever, kNever};
  for (const float value : x) {
    std::array<double, 4> costs{kNever, kNever, kNever, kNever};
    for (size_t i = 0; i < book.integers.size(); ++i) {
      costs[i % 4] = std::min(costs[i % 4], std::pow(value - book.step * book.integers[i], 2));
    }
    if (!book.format.trellis) costs.fill(*std::ranges::min_element(costs));
    std::array<double, 8> next{};
    next.fill(kNever);
    for (unsigned path = 0; path < 16; ++path) {
      const size_t subset = 2 * (std::popcount(path & 013U) % 2) + std::popcount(path & 04U) % 2;
      next[path % 8] = std::min(next[path % 8], metrics[path / 2] + costs[subset]);
    }
    metrics = next;
  }
  return *std::ranges::min_element(metrics);
}

struct Encoded {
  Encoded(Format format, size_t dim)
      : run{Codebook::make(format, 1024), 0, dim, 0, 0},
        x(gaussian(kRows, dim)),
        codes(kRows * run.bytes() + detail::kUnitBytes, 0),
        levels(kRows * detail::level_stride(dim)) {
    std::array<float, kRows> gains{};
    gains.fill(1);
    Buffer<int16_t> work;
    encode_run(run, {x.values.data(), dim}, gains.data(), kRows, {codes.data(), run.bytes()},
               {levels.data(), detail::level_stride(dim)}, work);
    for (size_t r = 0; r < kRows; ++r) refs.push_back({nullptr, &codes[r * run.bytes()]});
  }

  [[nodiscard]] std::vector<int16_t> plain_integers(size_t r) const {
    std::vector<int16_t> integers;
    for (const size_t number : plain_numbers(run, refs[r].rest)) {
      integers.push_back(run.codebook->integers[number]);
    }
    return integers;
  }

  static constexpr size_t kRows = 27;
  detail::Run run;
  Matrix x;
  std::vector<uint8_t> codes;
  Buffer<int16_t> levels;
  std::vector<CodeRef> refs;
};

template <class Check>
void for_each_format(const Check& check) {
  for (int width = 1; width <= 8; ++width) {
    for (const bool trellis : {false, true}) {
      for (const size_t dim : {5, 128, 301}) {
        SCOPED_TRACE(testing::Message()
                     << width << " bits, trellis " << trellis << ", dim " << dim);
        on_each_isa([&] { check(Encoded({width, trellis}, dim)); });
      }
    }
  }
}

TEST(Kernels, EncoderFindsTheLeastError) {
  for_each_format([](const Encoded& e) {
    double found = 0;
    double least = 0;
    for (size_t r = 0; r < Encoded::kRows; ++r) {
      const std::vector<int16_t> integers = e.plain_integers(r);
      ASSERT_TRUE(std::equal(integers.begin(), integers.end(),
                             &e.levels[r * detail::level_stride(e.run.count)]));
      if (r % 4 != 0) continue;
      for (size_t j = 0; j < e.run.count; ++j) {
        found += std::pow(e.x[r][j] - e.run.codebook->step * integers[j], 2);
      }
      least += plain_least_error(*e.run.codebook, e.x[r]);
    }
    EXPECT_NEAR(found / least, 1, 0.01);
  });
}

TEST(Kernels, UnpackedLevelsAreThePlainOnes) {
  for_each_format([](const Encoded& e) {
    const size_t stride = e.run.units() * detail::kUnit;
    Buffer<int16_t> levels(Encoded::kRows * stride);
    Buffer<uint8_t> panel(detail::kPanelRows * stride);
    unpack_levels(e.run, {e.refs}, e.run.units(), {levels.data(), stride});
    unpack_panel(e.run, {e.refs}, panel.data());
    for (size_t r = 0; r < Encoded::kRows; ++r) {
      const std::vector<int16_t> integers = e.plain_integers(r);
      for (size_t j = 0; j < e.run.count; ++j) {
        ASSERT_EQ(levels[r * stride + j], integers[j]);
        const size_t scanned = j / 128 * 128 + j % 8 * 16 + j % 128 / 8;
        ASSERT_EQ(panel[detail::panel_offset(r, scanned)],
                  e.run.format().wide() ? (integers[j] + 65535) / 512 : (integers[j] + 255) / 2);
      }
    }
  });
}

TEST(Kernels, DotsAreThePlainOnes) {
  for_each_format([](const Encoded& e) {
    const Matrix q = gaussian(1, e.run.count, 7);
    detail::RunQuery query;
    query.assign(e.run, q.values.data());
    std::array<float, 32> dots{};
    add_dots(e.run, query, {e.refs}, dots.data());
    for (size_t r = 0; r < Encoded::kRows; ++r) {
      const std::vector<int16_t> integers = e.plain_integers(r);
      double plain = 0;
      for (size_t j = 0; j < e.run.count; ++j)
        plain += q[0][j] * e.run.codebook->step * integers[j];
      EXPECT_NEAR(dots[r], plain, 1e-3 * length(q[0]));
    }
  });
}

TEST(Kernels, PanelProductsAreExactAtTheExtremes) {
  constexpr size_t kDepth = 260;
  constexpr size_t kCount = 15;
  detail::Random random(3);
  Buffer<uint8_t> panel(kDepth * detail::kPanelRows);
  std::vector<int8_t> values(kCount * kDepth);
  for (uint8_t& byte : panel) byte = random.below(2) == 0 ? 255 : random.below(256);
  for (int8_t& value : values) value = static_cast<int8_t>(64 * random.below(3) - 64);
  on_each_isa([&] {
    std::vector<detail::ByteWeights> weights;
    for (size_t w = 0; w < kCount; ++w) {
      weights.push_back({&values[w * kDepth], detail::sum_bytes(&values[w * kDepth], kDepth)});
    }
    Buffer<int32_t> out(kCount * detail::kPanelRows);
    multiply_panel(panel.data(), kDepth, weights.data(), kCount, out.data());
    for (size_t at = 0; at < out.size(); ++at) {
      int32_t plain = 0;
      for (size_t i = 0; i < kDepth; ++i) {
        plain += (panel[detail::panel_offset(at % 64, i)] - 128) * values[at / 64 * kDepth + i];
      }
      ASSERT_EQ(out[at], plain);
    }
  });
}

TEST(Kernels, WalshTransformIsTheHadamardMatrix) {
  for (size_t size = 1; size <= 4096; size *= 2) {
    const Matrix x = gaussian(2, size);
    on_each_isa([&] {
      std::vector<float> out(size);
      detail::walsh_transform(x[0].data(), nullptr, x[1].data(), size, out.data());
      for (size_t i = 0; i < size; i += 1 + i / 16) {
        double plain = 0;
        for (size_t j = 0; j < size; ++j) {
          plain += (std::popcount(i & j) % 2 == 0 ? 1.0 : -1.0) * x[0][j] * x[1][j];
        }
        ASSERT_NEAR(out[i], plain, 1e-5 * std::sqrt(size)) << size;
      }
    });
  }
}

TEST(Kernels, SumsAreTheSameEverywhere) {
  for (const size_t dim : {1, 15, 16, 17, 63, 64, 100, 1537}) {
    const Matrix x = gaussian(2, dim);
    const float first = detail::dot(x[0].data(), x[1].data(), dim);
    EXPECT_NEAR(first, dot(x[0], x[1]), 1e-5 * std::sqrt(dim));
    on_each_isa([&] { EXPECT_EQ(detail::dot(x[0].data(), x[1].data(), dim), first); });
  }
}

TEST(Kernels, HalfPrecisionKeepsItsSpecialValues) {
  const std::array<uint16_t, 6> half = {0x3C00, 0xFBFF, 0x0001, 0x7C00, 0xFC00, 0x7E00};
  on_each_isa([&] {
    std::array<float, 6> out{};
    detail::to_floats(half.data(), Scalar::float16, half.size(), out.data());
    EXPECT_THAT(out,
                testing::ElementsAre(1, -65504, 0x1p-24F, INFINITY, -INFINITY, testing::IsNan()));
  });
}

}  // namespace
}  // namespace rotaq::test
