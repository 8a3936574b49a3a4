#include <algorithm>
#include <array>
#include <cmath>

#include "base/memory.h"
#include "base/random.h"
#include "codec/rotator.h"
#include "simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/rotor.cc"
#include <hwy/foreach_target.h>

#include "simd/primitives-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

// Multiplies each triple by its 3 x 3 matrix, or by the transpose. Entry (i, j) of triple t's is
// entries[3i + j][t], and zero past the last triple up to a multiple of 16.
void rotate_triples(Strided<const float> entries, bool transposed, const float* in, size_t dim,
                    float* out) {
  const size_t row_step = transposed ? 1 : 3;
  const size_t column_step = transposed ? 3 : 1;
  const auto rotate = [&](size_t triple, const float* from, float* to) ROTAQ_INLINE_LAMBDA {
    F32 x[3];
    F32 y[3];
    hn::LoadInterleaved3(kF32, from, x[0], x[1], x[2]);
    unroll<3>([&](auto i) ROTAQ_INLINE_LAMBDA {
      const auto term = [&](size_t j) ROTAQ_INLINE_LAMBDA {
        return hn::Mul(hn::Load(kF32, entries[i * row_step + j * column_step] + triple), x[j]);
      };
      y[i] = hn::Add(hn::Add(term(0), term(1)), term(2));
    });
    hn::StoreInterleaved3(y[0], y[1], y[2], kF32, to);
  };
  size_t i = 0;
  for (; i + 3 * kFloats <= dim; i += 3 * kFloats) rotate(i / 3, in + i, out + i);
  if (i == dim) return;
  float last[3 * kFloats] = {};
  std::copy(in + i, in + dim, last);
  rotate(i / 3, last, last);
  std::copy_n(last, dim - i, out + i);
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rotaq::detail {
namespace {

// The matrix of v -> R v R~ for a uniformly random rotor R, which is a unit quaternion. If only
// `size` < 3 coordinates are left, it keeps them among themselves.
std::array<double, 9> random_rotor(size_t size, Random& random) {
  if (size == 1) return {random.gaussian() < 0 ? -1.0 : 1.0};
  const double w = random.gaussian();
  const double x = size == 3 ? random.gaussian() : 0;
  const double y = size == 3 ? random.gaussian() : 0;
  const double z = random.gaussian();
  const double s = 2 / (w * w + x * x + y * y + z * z);
  return {1 - s * (y * y + z * z), s * (x * y - z * w),     s * (x * z + y * w),
          s * (x * y + z * w),     1 - s * (x * x + z * z), s * (y * z - x * w),
          s * (x * z - y * w),     s * (y * z + x * w),     1 - s * (x * x + y * y)};
}

class Rotor final : public Rotator {
 public:
  Rotor(size_t dim, uint64_t seed, uint32_t stream)
      : Rotator(dim, dim), stride_(round_up(ceil_div(dim, 3), 16)), entries_(9 * stride_, 0.0F) {
    Random random(seed, stream);
    for (size_t first = 0; first < dim; first += 3) {
      const auto matrix = random_rotor(std::min<size_t>(3, dim - first), random);
      for (size_t e = 0; e < 9; ++e)
        entries_[e * stride_ + first / 3] = static_cast<float>(matrix[e]);
    }
  }

  [[nodiscard]] size_t bytes() const override { return entries_.size() * sizeof(float); }

  void forward(Strided<const float> in, size_t rows, Strided<float> out) const override {
    apply(false, in, rows, out);
  }
  void inverse(Strided<const float> in, size_t rows, Strided<float> out) const override {
    apply(true, in, rows, out);
  }

 private:
  void apply(bool transposed, Strided<const float> in, size_t rows, Strided<float> out) const {
    for (size_t r = 0; r < rows; ++r) {
      ROTAQ_DISPATCH(rotate_triples)({entries_.data(), stride_}, transposed, in[r], dim(), out[r]);
    }
  }

  size_t stride_;
  Buffer<float> entries_;
};

}  // namespace

std::unique_ptr<Rotator> make_rotor(size_t dim, uint64_t seed, uint32_t stream) {
  return std::make_unique<Rotor>(dim, seed, stream);
}

}  // namespace rotaq::detail
#endif
