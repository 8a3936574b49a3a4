#include "codec/walsh.h"

#include <algorithm>
#include <array>

#include "simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/walsh.cc"
#include <hwy/foreach_target.h>

#include "simd/primitives-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

// How many vectors one pass over memory transforms in registers.
constexpr size_t kRadix = kRegisters / 2;

// Multiplying by +-1 is exact, so it does not matter whether MulAdd is fused.
HWY_INLINE F32 butterflies_within(F32 v) {
  unroll<4>([&](auto stage) ROTAQ_INLINE_LAMBDA {
    constexpr size_t kDistance = size_t{1} << stage;
    if constexpr (kDistance < kFloats) {
      static constexpr auto kSigns = [] {
        std::array<float, kFloats> signs{};
        for (size_t i = 0; i < kFloats; ++i) signs[i] = (i & kDistance) != 0 ? -1.0F : 1.0F;
        return signs;
      }();
      v = hn::MulAdd(v, hn::LoadU(kF32, kSigns.data()), swap_lanes<kDistance>(v));
    }
  });
  return v;
}

template <size_t kCount>
HWY_INLINE void butterflies_between(F32 (&v)[kCount]) {
  unroll<4>([&](auto stage) ROTAQ_INLINE_LAMBDA {
    constexpr size_t kDistance = size_t{1} << stage;
    unroll<kCount>([&](auto i) ROTAQ_INLINE_LAMBDA {
      if constexpr ((i & kDistance) == 0 && i + kDistance < kCount) {
        const F32 first = v[i];
        v[i] = hn::Add(first, v[i + kDistance]);
        v[i + kDistance] = hn::Sub(first, v[i + kDistance]);
      }
    });
  });
}

template <size_t kCount = kRadix>
void first_pass(const float* in, const uint32_t* sources, const float* factors, size_t size,
                float* out) {
  if constexpr (kCount * kFloats > kChunk) {
    if (size < kCount * kFloats) return first_pass<kCount / 2>(in, sources, factors, size, out);
  }
  for (size_t first = 0; first < size; first += kCount * kFloats) {
    F32 v[kCount];
    unroll<kCount>([&](auto i) ROTAQ_INLINE_LAMBDA {
      constexpr size_t kAt = i * kFloats;
      const size_t source =
          sources != nullptr ? sources[first / kChunk + kAt / kChunk] + kAt % kChunk : first + kAt;
      v[i] = butterflies_within(
          hn::Mul(hn::LoadU(kF32, in + source), hn::LoadU(kF32, factors + first + kAt)));
    });
    butterflies_between(v);
    unroll<kCount>([&](auto i)
                       ROTAQ_INLINE_LAMBDA { hn::StoreU(v[i], kF32, out + first + i * kFloats); });
  }
}

// Does the butterflies from `distance` up.
template <size_t kCount = 8>
void later_passes(size_t distance, size_t size, float* values) {
  for (; distance * kCount <= size; distance *= kCount) {
    for (size_t group = 0; group < size; group += distance * kCount) {
      for (float* at = values + group; at < values + group + distance; at += kFloats) {
        F32 v[kCount];
        unroll<kCount>([&](auto i)
                           ROTAQ_INLINE_LAMBDA { v[i] = hn::LoadU(kF32, at + i * distance); });
        butterflies_between(v);
        unroll<kCount>([&](auto i)
                           ROTAQ_INLINE_LAMBDA { hn::StoreU(v[i], kF32, at + i * distance); });
      }
    }
  }
  if constexpr (kCount > 2) later_passes<kCount / 2>(distance, size, values);
}

void walsh_transform(const float* in, const uint32_t* sources, const float* factors, size_t size,
                     float* out) {
  first_pass(in, sources, factors, size, out);
  if (size > kRadix * kFloats) later_passes(kRadix * kFloats, size, out);
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rotaq::detail {

void walsh_transform(const float* in, const uint32_t* sources, const float* factors, size_t size,
                     float* out) {
  if (size >= kChunk) return ROTAQ_DISPATCH(walsh_transform)(in, sources, factors, size, out);
  // A smaller transform is the start of a larger one whose other inputs are zero.
  float padded[kChunk] = {};
  float padded_factors[kChunk] = {};
  std::copy_n(in, size, padded);
  std::copy_n(factors, size, padded_factors);
  walsh_transform(padded, nullptr, padded_factors, kChunk, padded);
  std::copy_n(padded, size, out);
}

}  // namespace rotaq::detail
#endif
