#include "kv/softmax.h"

#include <algorithm>

#include "simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kv/softmax.cc"
#include <hwy/foreach_target.h>

#include "kv/scales-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

// Calls body(i) for the first token i of each vector of a page.
template <class Body>
HWY_INLINE void each_vector(const Body& body) {
  unroll<kPageTokens / kFloats>([&](auto v) ROTAQ_INLINE_LAMBDA { body(v * kFloats); });
}

void start_logits(Strided<const float> queries, size_t rows, const Bfloat* mean, size_t dim,
                  Strided<float> logits) {
  const size_t whole = mean == nullptr ? 0 : dim - dim % kFloats;
  F32 last = hn::Zero(kF32);
  if (mean != nullptr && whole < dim) {
    last = hn::IfThenElseZero(hn::FirstN(kF32, dim - whole), load_floats(mean + whole));
  }
  for (size_t r = 0; r < rows; ++r) {
    F32 sums = whole < dim ? hn::Mul(last, hn::Load(kF32, queries[r] + whole)) : hn::Zero(kF32);
    for (size_t i = 0; i < whole; i += kFloats) {
      sums = hn::MulAdd(load_floats(mean + i), hn::Load(kF32, queries[r] + i), sums);
    }
    const F32 sum = hn::SumOfLanes(kF32, sums);
    each_vector([&](size_t i) ROTAQ_INLINE_LAMBDA { hn::Store(sum, kF32, logits[r] + i); });
  }
}

ROTAQ_INLINE F32 capped(F32 logit, float softcap) {
  const F32 one = hn::Set(kF32, 1);
  const F32 x = hn::Abs(hn::Mul(logit, hn::Set(kF32, 1 / softcap)));
  const F32 e = exp_nonpositive(hn::Mul(x, hn::Set(kF32, -2)));
  const F32 far = hn::Mul(hn::Div(hn::Sub(one, e), hn::Add(one, e)), hn::Set(kF32, softcap));
  // Near zero that difference cancels, and the series of tanh(x) / x is better.
  const F32 square = hn::Mul(x, x);
  const F32 series = hn::MulAdd(
      hn::MulAdd(hn::Set(kF32, 2.0F / 15), square, hn::Set(kF32, -1.0F / 3)), square, one);
  return hn::IfThenElse(hn::Lt(x, hn::Set(kF32, 0.15F)), hn::Mul(logit, series),
                        hn::CopySign(far, logit));
}

void finish_logits(Strided<float> logits, size_t rows, float softcap, const uint64_t* visible) {
  alignas(64) static constexpr uint32_t kLaneBits[16] = {
      1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
  for (size_t r = 0; r < rows; ++r) {
    if (softcap == 0 && ~visible[r] == 0) continue;
    for (size_t i = 0; i < kPageTokens; i += kFloats) {
      F32 logit = hn::Load(kF32, logits[r] + i);
      if (softcap != 0) logit = capped(logit, softcap);
      const auto bits = hn::Set(kU32, static_cast<uint32_t>(visible[r] >> i));
      const auto shown = hn::RebindMask(kF32, hn::TestBit(bits, hn::Load(kU32, kLaneBits)));
      hn::Store(hn::IfThenElse(shown, logit, hn::Set(kF32, kHidden)), kF32, logits[r] + i);
    }
  }
}

void weigh_in_place(Strided<float> values, size_t rows, const float* scales) {
  for (size_t r = 0; r < rows; ++r) {
    each_vector([&](size_t i) ROTAQ_INLINE_LAMBDA {
      hn::Store(hn::Mul(hn::Load(kF32, values[r] + i), load_floats(scales + i)), kF32,
                values[r] + i);
    });
  }
}

void weigh_with_peaks(Strided<const float> values, size_t rows, const Bfloat* scales,
                      Strided<float> out, float* peaks) {
  for (size_t r = 0; r < rows; ++r) {
    F32 peak = hn::Zero(kF32);
    each_vector([&](size_t i) ROTAQ_INLINE_LAMBDA {
      const F32 weight = hn::Mul(hn::Load(kF32, values[r] + i), load_floats(scales + i));
      hn::Store(weight, kF32, out[r] + i);
      peak = hn::Max(peak, weight);
    });
    peaks[r] = hn::GetLane(hn::MaxOfLanes(kF32, peak));
  }
}

float exponentiate(float* logits, size_t count, float& peak) {
  F32 largest = hn::Set(kF32, peak);
  for (size_t i = 0; i < count; i += 4 * kFloats) {
    const auto at = [&](size_t v)
                        ROTAQ_INLINE_LAMBDA { return hn::Load(kF32, logits + i + v * kFloats); };
    largest = hn::Max(largest, hn::Max(hn::Max(at(0), at(1)), hn::Max(at(2), at(3))));
  }
  peak = hn::GetLane(hn::MaxOfLanes(kF32, largest));
  const F32 shift = hn::Set(kF32, peak == kHidden ? 0 : peak);
  F32 sums = hn::Zero(kF32);
  for (size_t i = 0; i < count; i += kFloats) {
    const F32 weight = exp_nonpositive(hn::Sub(hn::Load(kF32, logits + i), shift));
    hn::Store(weight, kF32, logits + i);
    sums = hn::Add(sums, weight);
  }
  return hn::GetLane(hn::SumOfLanes(kF32, sums));
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rotaq::detail {

void start_logits(Strided<const float> queries, size_t rows, const Bfloat* mean, size_t dim,
                  Strided<float> logits) {
  ROTAQ_DISPATCH(start_logits)(queries, rows, mean, dim, logits);
}

void finish_logits(Strided<float> logits, size_t rows, float softcap, const uint64_t* visible) {
  ROTAQ_DISPATCH(finish_logits)(logits, rows, softcap, visible);
}

void weigh(Strided<float> values, size_t rows, const float* scales) {
  ROTAQ_DISPATCH(weigh_in_place)(values, rows, scales);
}

void weigh(Strided<const float> values, size_t rows, const Bfloat* scales, Strided<float> out,
           float* peaks) {
  ROTAQ_DISPATCH(weigh_with_peaks)(values, rows, scales, out, peaks);
}

float exponentiate(float* logits, size_t count, float& peak) {
  return ROTAQ_DISPATCH(exponentiate)(logits, count, peak);
}

}  // namespace rotaq::detail
#endif
