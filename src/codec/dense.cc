#include <algorithm>
#include <cmath>
#include <mutex>

#include "base/memory.h"
#include "base/parallel.h"
#include "base/random.h"
#include "codec/rotator.h"
#include "simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/dense.cc"
#include <hwy/foreach_target.h>

#include "simd/primitives-inl.h"

// A matrix is stored in strips of 64 columns, each strip row by row. A lane holds one column, so
// its sum runs in the same order on every instruction set.

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

constexpr size_t kStrip = 64;

// out[r][c] = the sum over i < depth of in[r][i] * strip[i][c].
template <size_t kRows>
void multiply_rows(const float* strip, size_t depth, Strided<const float> in, float* out) {
  constexpr size_t kVectors = kRows == 1 ? std::min(kStrip / kFloats, size_t{8}) : kRegisters / 8;
  for (size_t column = 0; column < kStrip; column += kVectors * kFloats) {
    F32 sums[kRows * kVectors];
    unroll<kRows * kVectors>([&](auto s) ROTAQ_INLINE_LAMBDA { sums[s] = hn::Zero(kF32); });
    for (size_t i = 0; i < depth; ++i) {
      unroll<kRows * kVectors>([&](auto s) ROTAQ_INLINE_LAMBDA {
        const F32 entries = hn::Load(kF32, strip + i * kStrip + column + s % kVectors * kFloats);
        sums[s] = hn::Add(sums[s], hn::Mul(hn::Set(kF32, in[s / kVectors][i]), entries));
      });
    }
    unroll<kRows * kVectors>([&](auto s) ROTAQ_INLINE_LAMBDA {
      hn::Store(sums[s], kF32, out + s / kVectors * kStrip + column + s % kVectors * kFloats);
    });
  }
}

void multiply(const float* strips, size_t dim, Strided<const float> in, size_t rows,
              Strided<float> out) {
  HWY_ALIGN float sums[4 * kStrip];
  for (size_t column = 0; column < dim; column += kStrip) {
    for (size_t r = 0; r < rows;) {
      const size_t step = r + 4 <= rows ? 4 : 1;
      (step == 4 ? multiply_rows<4> : multiply_rows<1>)(strips + column * dim, dim, in.rows_from(r),
                                                        sums);
      for (size_t i = 0; i < step; ++i, ++r) {
        std::copy_n(sums + i * kStrip, std::min(kStrip, dim - column), out[r] + column);
      }
    }
  }
}

// Takes normal * <normal, column> from each column of `depth` rows of a strip.
void reflect(const float* normal, size_t depth, float* strip) {
  HWY_ALIGN float along[kStrip];
  multiply_rows<1>(strip, depth, {normal, 0}, along);
  for (size_t i = 0; i < depth; ++i) {
    const F32 weight = hn::Set(kF32, normal[i]);
    for (size_t c = 0; c < kStrip; c += kFloats) {
      float* at = strip + i * kStrip + c;
      hn::Store(hn::Sub(hn::Load(kF32, at), hn::Mul(weight, hn::Load(kF32, along + c))), kF32, at);
    }
  }
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rotaq::detail {
namespace {

using HWY_NAMESPACE::kStrip;

struct SquareMatrix {
  explicit SquareMatrix(size_t dim) : dim(dim), strips(round_up(dim, kStrip) * dim, 0.0F) {}

  [[nodiscard]] size_t place(size_t row, size_t column) const {
    return (column / kStrip * dim + row) * kStrip + column % kStrip;
  }

  size_t dim;
  Buffer<float> strips;
};

class Dense final : public Rotator {
 public:
  explicit Dense(SquareMatrix matrix)
      : Rotator(matrix.dim, matrix.dim), matrix_(std::move(matrix)) {}

  [[nodiscard]] size_t bytes() const override {
    return matrix_.strips.size() * sizeof(float) * (has_transpose_ ? 2 : 1);
  }

  void forward(Strided<const float> in, size_t rows, Strided<float> out) const override {
    ROTAQ_DISPATCH(multiply)(matrix_.strips.data(), dim(), in, rows, out);
  }

  void inverse(Strided<const float> in, size_t rows, Strided<float> out) const override {
    std::call_once(transposing_, [this] {
      transpose_ = SquareMatrix(dim());
      for (size_t i = 0; i < dim(); ++i) {
        for (size_t j = 0; j < dim(); ++j) {
          transpose_.strips[transpose_.place(j, i)] = matrix_.strips[matrix_.place(i, j)];
        }
      }
      has_transpose_ = true;
    });
    ROTAQ_DISPATCH(multiply)(transpose_.strips.data(), dim(), in, rows, out);
  }

 private:
  SquareMatrix matrix_;
  mutable std::once_flag transposing_;
  mutable std::atomic<bool> has_transpose_ = false;
  mutable SquareMatrix transpose_{0};
};

// The normal, of length sqrt(2), of the mirror that takes the first axis to a random direction.
std::vector<float> random_mirror(size_t dim, Random& random) {
  std::vector<double> direction(dim);
  double square = 0;
  for (double& value : direction) {
    value = random.gaussian();
    square += value * value;
  }
  const double length = std::sqrt(square);
  direction[0] -= length;
  const double half_square = -length * direction[0];
  const double gain = half_square > 0 ? 1 / std::sqrt(half_square) : 0;
  std::vector<float> normal(dim);
  for (size_t i = 0; i < dim; ++i) normal[i] = static_cast<float>(direction[i] * gain);
  return normal;
}

}  // namespace

// The Q of a Gaussian matrix's QR decomposition is a product of mirrors, each for a fresh Gaussian
// vector one shorter than the last (Stewart, 1980). Drawing those directly saves the decomposition.
std::unique_ptr<Rotator> make_dense(size_t dim, uint64_t seed, uint32_t stream) {
  Random random(seed, stream);
  std::vector<std::vector<float>> mirrors(dim);
  for (size_t k = 0; k < dim; ++k) mirrors[k] = random_mirror(dim - k, random);
  SquareMatrix matrix(dim);
  parallel_ranges(dim, kStrip, [&](size_t first, size_t count) {
    for (size_t c = first; c < first + count; ++c) matrix.strips[matrix.place(c, c)] = 1;
    for (size_t k = first + count; k-- > 0;) {
      ROTAQ_DISPATCH(reflect)(mirrors[k].data(), dim - k, &matrix.strips[matrix.place(k, first)]);
    }
  });
  return std::make_unique<Dense>(std::move(matrix));
}

std::unique_ptr<Rotator> make_gaussian(size_t dim, uint64_t seed, uint32_t stream) {
  Random random(seed, stream);
  SquareMatrix matrix(dim);
  for (size_t i = 0; i < dim; ++i) {
    for (size_t j = 0; j < dim; ++j) {
      matrix.strips[matrix.place(i, j)] = static_cast<float>(random.gaussian());
    }
  }
  return std::make_unique<Dense>(std::move(matrix));
}

}  // namespace rotaq::detail
#endif
