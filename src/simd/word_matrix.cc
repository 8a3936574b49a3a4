#include "simd/word_matrix.h"

#include "simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/word_matrix.cc"
#include <hwy/foreach_target.h>

#include "simd/primitives-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

// The sums of a tile fill the registers that the operands leave.
constexpr size_t kWordTileVectors = kRegisters / 8;
constexpr size_t kWordTileRows = HWY_TARGET == HWY_EMU128 ? 2 : 6;

template <size_t kRows>
void multiply_word_tile(Strided<const float> weights, Strided<const int16_t> words, size_t depth,
                        Strided<float> out) {
  constexpr size_t kVectors = kWordTileVectors;
  for (size_t column = 0; column < kWordColumns; column += kVectors * kFloats) {
    F32 sums[kRows * kVectors];
    unroll<kRows * kVectors>([&](auto s) ROTAQ_INLINE_LAMBDA { sums[s] = hn::Zero(kF32); });
    for (size_t i = 0; i < depth; ++i) {
      F32 values[kVectors];
      unroll<kVectors>([&](auto v) ROTAQ_INLINE_LAMBDA {
        const auto narrow = hn::LoadU(kNarrow<int16_t>, words[i] + column + v * kFloats);
        values[v] = hn::ConvertTo(kF32, hn::PromoteTo(kI32, narrow));
      });
      unroll<kRows>([&](auto r) ROTAQ_INLINE_LAMBDA {
        const F32 weight = hn::Set(kF32, weights[r][i]);
        unroll<kVectors>([&](auto v) ROTAQ_INLINE_LAMBDA {
          sums[r * kVectors + v] = hn::MulAdd(weight, values[v], sums[r * kVectors + v]);
        });
      });
    }
    unroll<kRows * kVectors>([&](auto s) ROTAQ_INLINE_LAMBDA {
      float* at = out[s / kVectors] + column + s % kVectors * kFloats;
      hn::Store(hn::Add(hn::Load(kF32, at), sums[s]), kF32, at);
    });
  }
}

template <size_t kRows = kWordTileRows>
void multiply_words(Strided<const float> weights, size_t rows, Strided<const int16_t> words,
                    size_t depth, Strided<float> out) {
  size_t r = 0;
  for (; r + kRows <= rows; r += kRows) {
    multiply_word_tile<kRows>(weights.rows_from(r), words, depth, out.rows_from(r));
  }
  if constexpr (kRows > 1) {
    if (r == rows) return;
    multiply_words<kRows - 1>(weights.rows_from(r), rows - r, words, depth, out.rows_from(r));
  }
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rotaq::detail {

void multiply_words(Strided<const float> weights, size_t rows, Strided<const int16_t> words,
                    size_t depth, Strided<float> out) {
  ROTAQ_DISPATCH(multiply_words<>)(weights, rows, words, depth, out);
}

}  // namespace rotaq::detail
#endif
