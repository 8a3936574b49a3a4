// Loads a page's scales and means.

#if defined(ROTAQ_KV_SCALES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROTAQ_KV_SCALES_INL_H
#undef ROTAQ_KV_SCALES_INL_H
#else
#define ROTAQ_KV_SCALES_INL_H
#endif

#include "kv/layout.h"
#include "simd/rounding-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

HWY_INLINE F32 load_floats(const float* from) { return hn::LoadU(kF32, from); }

HWY_INLINE F32 load_floats(const Bfloat* from) {
  const auto bits = hn::LoadU(kNarrow<uint16_t>, reinterpret_cast<const uint16_t*>(from));
  return hn::BitCast(kF32, hn::ShiftLeft<16>(hn::PromoteTo(kU32, bits)));
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
