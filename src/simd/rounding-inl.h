// Rounding of small numbers, without the range checks of Highway's conversions, and the
// exponential function, which rests on it.

#if defined(ROTAQ_SIMD_ROUNDING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROTAQ_SIMD_ROUNDING_INL_H
#undef ROTAQ_SIMD_ROUNDING_INL_H
#else
#define ROTAQ_SIMD_ROUNDING_INL_H
#endif

#include "simd/primitives-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

// Added to a float below 2^22 in magnitude, this leaves the nearest integer in the low bits.
inline constexpr float kRoundingShift = 0x1.8p23F;

HWY_INLINE I32 nearest_small_int(F32 v) {
  const F32 shift = hn::Set(kF32, kRoundingShift);
  return hn::Sub(hn::BitCast(kI32, hn::Add(v, shift)), hn::BitCast(kI32, shift));
}

// Stores a byte for each lane, whose value must fit.
HWY_INLINE void store_as_bytes(I32 v, int8_t* out) {
#if ROTAQ_AVX512
  _mm_storeu_si128(reinterpret_cast<__m128i*>(out), _mm512_cvtepi32_epi8(v.raw));
#else
  hn::StoreU(hn::DemoteTo(kNarrow<int8_t>, v), kNarrow<int8_t>, out);
#endif
}

// e^x for x <= 0, with a relative error under 1e-5. Below -60 it is zero, which keeps the products
// of the results clear of the slow subnormal numbers.
ROTAQ_INLINE F32 exp_nonpositive(F32 x) {
  const F32 shift = hn::Set(kF32, kRoundingShift);
  const F32 power = hn::Mul(x, hn::Set(kF32, 1.44269504F));
  const F32 shifted = hn::Add(power, shift);
  const F32 part = hn::Sub(power, hn::Sub(shifted, shift));
  // Taylor's series of 2^part, for |part| <= 1/2.
  F32 sum = hn::MulAdd(hn::Set(kF32, 1.3333558e-3F), part, hn::Set(kF32, 9.6181291e-3F));
  sum = hn::MulAdd(sum, part, hn::Set(kF32, 5.5504109e-2F));
  sum = hn::MulAdd(sum, part, hn::Set(kF32, 0.24022651F));
  sum = hn::MulAdd(sum, part, hn::Set(kF32, 0.69314718F));
  sum = hn::MulAdd(sum, part, hn::Set(kF32, 1));
  const auto bits = hn::Add(hn::BitCast(kU32, sum), hn::ShiftLeft<23>(hn::BitCast(kU32, shifted)));
  return hn::IfThenElseZero(hn::Gt(x, hn::Set(kF32, -60)), hn::BitCast(kF32, bits));
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
