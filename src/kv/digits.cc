#include "kv/digits.h"

#include <array>

#include "simd/byte_matrix.h"
#include "simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kv/digits.cc"
#include <hwy/foreach_target.h>

#include "kv/scales-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

// Evenly spread over (-1/2, 1/2), and so is any stretch of them: 39 / 64 is near the golden ratio.
alignas(kCacheLine) constexpr auto kDither = [] {
  std::array<float, kPageTokens> offsets{};
  for (size_t i = 0; i < kPageTokens; ++i) {
    offsets[i] = (static_cast<float>(i * 39 % kPageTokens) + 0.5F) / kPageTokens - 0.5F;
  }
  return offsets;
}();

// Stores the nearest integers to value(i), and returns their sum.
template <class Value>
HWY_INLINE int32_t store_digit(size_t count, int8_t* out, const Value& value) {
  I32 sums = hn::Zero(kI32);
  for (size_t i = 0; i < count; i += kFloats) {
    const I32 whole = nearest_small_int(value(i));
    store_as_bytes(whole, out + i);
    sums = hn::Add(sums, whole);
  }
  return hn::GetLane(hn::SumOfLanes(kI32, sums));
}

void round_to_digits(const float* values, size_t count, float gain, Rounding rounding, int8_t* out,
                     Digits::Term* terms) {
  const auto scaled = [&](size_t i) ROTAQ_INLINE_LAMBDA {
    return hn::Mul(hn::LoadU(kF32, values + i), hn::Set(kF32, gain));
  };
  if (rounding == Rounding::dithered) {
    terms[0].sum = store_digit(kPageTokens, out, [&](size_t i) ROTAQ_INLINE_LAMBDA {
      return hn::Add(scaled(i), hn::Load(kF32, kDither.data() + i));
    });
    return;
  }
  terms[0].sum = store_digit(count, out, scaled);
  if (rounding != Rounding::fine) return;
  terms[1].sum = store_digit(count, out + count, [&](size_t i) ROTAQ_INLINE_LAMBDA {
    const F32 whole = hn::ConvertTo(kF32, nearest_small_int(scaled(i)));
    return hn::Mul(hn::Sub(scaled(i), whole), hn::Set(kF32, 2 * kMaxWeight));
  });
}

void add_terms(const int32_t* products, const Digits::Term* terms, size_t count, float gain,
               const Bfloat* scales, Strided<float> out) {
  for (size_t d = 0; d < count; ++d, products += kPageTokens) {
    // The products are of byte - kByteOffset, and a byte stands for 2 * byte - 255.
    const float term_gain = gain * terms[d].gain;
    const F32 slope = hn::Set(kF32, 2 * term_gain);
    const F32 offset =
        hn::Set(kF32, term_gain * static_cast<float>((2 * kByteOffset - 255) * terms[d].sum));
    float* row = out[terms[d].row];
    unroll<kPageTokens / kFloats>([&](auto v) ROTAQ_INLINE_LAMBDA {
      constexpr size_t kAt = v * kFloats;
      const F32 product = hn::ConvertTo(kF32, hn::Load(kI32, products + kAt));
      const F32 term = hn::MulAdd(product, slope, offset);
      const F32 before = hn::Load(kF32, row + kAt);
      hn::Store(scales == nullptr ? hn::Add(term, before)
                                  : hn::MulAdd(term, load_floats(scales + kAt), before),
                kF32, row + kAt);
    });
  }
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rotaq::detail {

void Digits::reset(size_t rows, size_t depth) {
  depth_ = depth;
  count_ = 0;
  at_least(bytes_, 2 * rows * depth);
  at_least(terms_, 2 * rows);
}

void Digits::add(size_t row, const float* values, float peak, Rounding rounding) {
  if (!(peak > 1e-33F)) return;  // Its reciprocal would overflow.
  terms_[count_] = {row, peak / kMaxWeight, 0};
  terms_[count_ + 1] = {row, peak / (2 * kMaxWeight * kMaxWeight), 0};
  ROTAQ_DISPATCH(round_to_digits)
  (values, depth_, kMaxWeight / peak, rounding, &bytes_[count_ * depth_], &terms_[count_]);
  count_ += rounding == Rounding::fine ? 2 : 1;
}

Products Digits::products(size_t blocks) {
  const size_t size = blocks * count_ * kPageTokens;
  return {{bytes_.data(), depth_}, count_, at_least(sums_, 2 * size), size};
}

void Digits::add_products(const Products& products, size_t block, bool fine, const Bfloat* scales,
                          Strided<float> out) const {
  constexpr float kSecondByte = 1.0F / 256;
  const int32_t* sums = products.sums + block * count_ * kPageTokens;
  ROTAQ_DISPATCH(add_terms)(sums, terms_.data(), count_, 1, scales, out);
  if (!fine) return;
  ROTAQ_DISPATCH(add_terms)
  (sums + products.fine_offset, terms_.data(), count_, kSecondByte, scales, out);
}

}  // namespace rotaq::detail
#endif
