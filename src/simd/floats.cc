#include "simd/floats.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/floats.cc"
#include <hwy/foreach_target.h>

#include "simd/primitives-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

template <class T>
HWY_INLINE F32 widen(const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(kF32, from);
  } else if constexpr (std::is_same_v<T, double>) {
    const hn::ScalableTag<double> wide;
    const hn::Half<hn::ScalableTag<float>> half;
    return hn::Combine(kF32, hn::DemoteTo(half, hn::LoadU(wide, from + kFloats / 2)),
                       hn::DemoteTo(half, hn::LoadU(wide, from)));
  } else if constexpr (std::is_integral_v<T>) {
    return hn::ConvertTo(kF32, hn::PromoteTo(kI32, hn::LoadU(kNarrow<T>, from)));
  } else {
    const F32 values = hn::PromoteTo(kF32, hn::LoadU(kNarrow<T>, from));
    if constexpr (HWY_TARGET == HWY_EMU128 && std::is_same_v<T, hwy::float16_t>) {
      // The emulation reads infinity and NaN as numbers past float16's largest.
      const F32 size = hn::Abs(values);
      const F32 top = hn::Set(kF32, 65536);
      return hn::IfThenElse(
          hn::Gt(size, top), hn::NaN(kF32),
          hn::IfThenElse(hn::Eq(size, top), hn::Mul(values, hn::Inf(kF32)), values));
    }
    return values;
  }
}

// The values from `at` on, with zeros past `count`.
template <class T>
HWY_INLINE F32 widen_tail(const T* values, size_t at, size_t count) {
  if (at + kFloats <= count) return widen(values + at);
  T padded[kFloats] = {};
  if (at < count) std::memcpy(padded, values + at, (count - at) * sizeof(T));
  return widen(padded);
}

// The sum of term(a[i], b[i]), where term(0, 0) = 0. Term i goes to partial sum i % 64, and the
// partial sums are folded in halves.
template <class B, class Term>
HWY_INLINE float ordered_sum(const float* a, const B* b, size_t count, const Term& term) {
  constexpr size_t kPartials = 64;
  constexpr size_t kVectors = kPartials / kFloats;
  F32 sums[kVectors];
  unroll<kVectors>([&](auto v) ROTAQ_INLINE_LAMBDA { sums[v] = hn::Zero(kF32); });
  size_t i = 0;
  for (; i + kPartials <= count; i += kPartials) {
    unroll<kVectors>([&](auto v) ROTAQ_INLINE_LAMBDA {
      sums[v] = hn::Add(sums[v], term(widen(a + i + v * kFloats), widen(b + i + v * kFloats)));
    });
  }
  unroll<kVectors>([&](auto v) ROTAQ_INLINE_LAMBDA {
    const size_t at = i + v * kFloats;
    if (at >= count) return;
    sums[v] = hn::Add(sums[v], term(widen_tail(a, at, count), widen_tail(b, at, count)));
  });
  unroll<6>([&](auto fold) ROTAQ_INLINE_LAMBDA {
    constexpr size_t kHalf = kPartials / 2 >> fold;
    if constexpr (kHalf >= kFloats) {
      unroll<kHalf / kFloats>([&](auto v) ROTAQ_INLINE_LAMBDA {
        sums[v] = hn::Add(sums[v], sums[v + kHalf / kFloats]);
      });
    } else {
      sums[0] = hn::Add(sums[0], swap_lanes<kHalf>(sums[0]));
    }
  });
  return hn::GetLane(sums[0]);
}

// out[i] = map(in[i]...), where `map` gives a vector of Out with as many lanes as F32.
template <class Out, class Map, class... In>
HWY_INLINE void transform(size_t count, Out* out, const Map& map, const In*... in) {
  size_t i = 0;
  for (; i + kFloats <= count; i += kFloats)
    hn::StoreU(map(widen(in + i)...), kNarrow<Out>, out + i);
  if (i == count) return;
  Out last[kFloats];
  hn::StoreU(map(widen_tail(in, i, count)...), kNarrow<Out>, last);
  std::memcpy(out + i, last, (count - i) * sizeof(Out));
}

template <class B>
float dot(const float* a, const B* b, size_t count) {
  return ordered_sum(a, b, count, [](F32 x, F32 y) ROTAQ_INLINE_LAMBDA { return hn::Mul(x, y); });
}

float squared_distance(const float* a, float gain, const int16_t* b, size_t count) {
  return ordered_sum(a, b, count, [gain](F32 x, F32 y) ROTAQ_INLINE_LAMBDA {
    const F32 difference = hn::Sub(x, hn::Mul(hn::Set(kF32, gain), y));
    return hn::Mul(difference, difference);
  });
}

float max_magnitude(const float* values, size_t count) {
  F32 largest = hn::Zero(kF32);
  for (size_t i = 0; i < count; i += kFloats) {
    largest = hn::Max(largest, hn::Abs(widen_tail(values, i, count)));
  }
  return hn::GetLane(hn::MaxOfLanes(kF32, largest));
}

size_t count_at_least(const float* values, size_t count, float bar) {
  size_t found = 0;
  size_t i = 0;
  for (; i + kFloats <= count; i += kFloats) {
    found += hn::CountTrue(kF32, hn::Ge(hn::LoadU(kF32, values + i), hn::Set(kF32, bar)));
  }
  for (; i < count; ++i) found += values[i] >= bar ? 1 : 0;
  return found;
}

size_t list_between(const float* values, size_t count, float low, float high, uint32_t* out) {
  size_t found = 0;
  for (size_t i = 0; i < count; i += kFloats) {
    const F32 some = widen_tail(values, i, count);
    const auto inside =
        hn::And(hn::Ge(some, hn::Set(kF32, low)), hn::Lt(some, hn::Set(kF32, high)));
    uint64_t lanes = mask_bits(hn::And(inside, hn::FirstN(kF32, count - i)));
    for (; lanes != 0; lanes &= lanes - 1) out[found++] = i + std::countr_zero(lanes);
  }
  return found;
}

void multiply(const float* a, const float* b, size_t count, float* out) {
  transform(
      count, out, [](F32 x, F32 y) ROTAQ_INLINE_LAMBDA { return hn::Mul(x, y); }, a, b);
}

template <class In>
void scale(float gain, const In* in, size_t count, float* out) {
  transform(
      count, out, [gain](F32 x) ROTAQ_INLINE_LAMBDA { return hn::Mul(hn::Set(kF32, gain), x); },
      in);
}

template <class B>
void combine(float gain_a, const float* a, float gain_b, const B* b, size_t count, float* out) {
  const auto mix = [gain_a, gain_b](F32 x, F32 y) ROTAQ_INLINE_LAMBDA {
    return hn::Add(hn::Mul(hn::Set(kF32, gain_a), x), hn::Mul(hn::Set(kF32, gain_b), y));
  };
  transform(count, out, mix, a, b);
}

template <class Out>
void round_to(float gain, const float* in, size_t count, Out* out) {
  const auto round = [gain](F32 x) ROTAQ_INLINE_LAMBDA {
    const F32 whole = hn::Floor(hn::Add(hn::Mul(hn::Set(kF32, gain), x), hn::Set(kF32, 0.5F)));
    return hn::DemoteTo(kNarrow<Out>, hn::ConvertTo(kI32, whole));
  };
  transform(count, out, round, in);
}

template <class T>
void convert(const void* in, size_t count, float* out) {
  transform(
      count, out, [](F32 x) ROTAQ_INLINE_LAMBDA { return x; }, static_cast<const T*>(in));
}

void to_floats(const void* in, Scalar type, size_t count, float* out) {
  switch (type) {
    case Scalar::float32:
      return convert<float>(in, count, out);
    case Scalar::float16:
      return convert<hwy::float16_t>(in, count, out);
    case Scalar::bfloat16:
      return convert<hwy::bfloat16_t>(in, count, out);
    case Scalar::float64:
      return convert<double>(in, count, out);
    case Scalar::int8:
      return convert<int8_t>(in, count, out);
    case Scalar::uint8:
      return convert<uint8_t>(in, count, out);
  }
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rotaq::detail {

float dot(const float* a, const float* b, size_t count) {
  return ROTAQ_DISPATCH(dot<float>)(a, b, count);
}

float dot(const float* a, const int16_t* b, size_t count) {
  return ROTAQ_DISPATCH(dot<int16_t>)(a, b, count);
}

float squared_distance(const float* a, float gain, const int16_t* b, size_t count) {
  return ROTAQ_DISPATCH(squared_distance)(a, gain, b, count);
}

double norm(const float* values, size_t count) {
  const float fast = dot(values, values, count);
  if (fast > 1e-28F && fast < 1e38F) return std::sqrt(static_cast<double>(fast));
  double sum = 0;
  for (size_t i = 0; i < count; ++i) sum += static_cast<double>(values[i]) * values[i];
  return std::sqrt(sum);
}

float max_magnitude(const float* values, size_t count) {
  return ROTAQ_DISPATCH(max_magnitude)(values, count);
}

size_t count_at_least(const float* values, size_t count, float bar) {
  return ROTAQ_DISPATCH(count_at_least)(values, count, bar);
}

// Bisecting by counts is several times as fast as selecting.
float bar_for(std::span<const float> values, size_t wanted) {
  float high = max_magnitude(values.data(), values.size());
  float low = -high;
  for (int step = 0; step < 32; ++step) {
    const float middle = low / 2 + high / 2;
    const size_t count = count_at_least(values.data(), values.size(), middle);
    (count < wanted ? high : low) = middle;
    if (count >= wanted && count <= wanted + wanted / 16) break;
  }
  return low;
}

size_t list_between(const float* values, size_t count, float low, float high, uint32_t* out) {
  return ROTAQ_DISPATCH(list_between)(values, count, low, high, out);
}

void scale(float gain, const float* in, size_t count, float* out) {
  ROTAQ_DISPATCH(scale<float>)(gain, in, count, out);
}

void scale(float gain, const int16_t* in, size_t count, float* out) {
  ROTAQ_DISPATCH(scale<int16_t>)(gain, in, count, out);
}

void multiply(const float* a, const float* b, size_t count, float* out) {
  ROTAQ_DISPATCH(multiply)(a, b, count, out);
}

void combine(float gain_a, const float* a, float gain_b, const float* b, size_t count, float* out) {
  ROTAQ_DISPATCH(combine<float>)(gain_a, a, gain_b, b, count, out);
}

void combine(float gain_a, const float* a, float gain_b, const int16_t* b, size_t count,
             float* out) {
  ROTAQ_DISPATCH(combine<int16_t>)(gain_a, a, gain_b, b, count, out);
}

void combine(float gain_a, const float* a, float gain_b, const int8_t* b, size_t count,
             float* out) {
  ROTAQ_DISPATCH(combine<int8_t>)(gain_a, a, gain_b, b, count, out);
}

void round_to_bytes(float gain, const float* in, size_t count, int8_t* out) {
  ROTAQ_DISPATCH(round_to<int8_t>)(gain, in, count, out);
}

void round_to_words(float gain, const float* in, size_t count, int16_t* out) {
  ROTAQ_DISPATCH(round_to<int16_t>)(gain, in, count, out);
}

void to_floats(const void* in, Scalar type, size_t count, float* out) {
  ROTAQ_DISPATCH(to_floats)(in, type, count, out);
}

}  // namespace rotaq::detail
#endif
