#include "kv/products.h"

#include "kv/page_codec.h"
#include "simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kv/products.cc"
#include <hwy/foreach_target.h>

#include "codec/unpack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

// Adds the products of 32 levels in each lane, which are a quad in each of eight vectors, to the
// sums of kCount digits. Several digits at once hide the latency of a dot product.
template <size_t kCount>
HWY_INLINE void add_dots(const U8 (&levels)[8], Strided<const int8_t> digits, bool first,
                         int32_t* sums) {
  I32 dots[kCount];
  unroll<kCount>([&](auto d) ROTAQ_INLINE_LAMBDA {
    dots[d] = first ? hn::Zero(kI32) : hn::Load(kI32, sums + d * kPageTokens);
  });
  unroll<8>([&](auto t) ROTAQ_INLINE_LAMBDA {
    unroll<kCount>([&](auto d) ROTAQ_INLINE_LAMBDA {
      const I8 quad = broadcast_quad(digits[d] + place_in_word(0, t));
      dots[d] = in_register(dot_bytes(dots[d], levels[t], quad));
    });
  });
  unroll<kCount>([&](auto d)
                     ROTAQ_INLINE_LAMBDA { hn::Store(dots[d], kI32, sums + d * kPageTokens); });
}

HWY_INLINE void add_dots(const U8 (&levels)[8], const Products& products, size_t depth,
                         int32_t* sums) {
  constexpr size_t kAtOnce = kRegisters == 16 ? 2 : 4;
  Strided<const int8_t> digits = products.digits.columns_from(depth);
  size_t left = products.count;
  const auto add = [&](auto count) ROTAQ_INLINE_LAMBDA {
    for (; left >= count; left -= count, sums += count * kPageTokens) {
      add_dots<count>(levels, digits, depth == 0, sums);
      digits = digits.rows_from(count);
    }
  };
  add(std::integral_constant<size_t, kAtOnce>{});
  add(std::integral_constant<size_t, 1>{});
}

// Multiplies a word in each lane, which starts at `depth`. plane(p) is the words of plane p, and
// path(k), for the trellis, the path bits of k coordinates before those.
template <Format kFormat, class Plane, class Path>
HWY_INLINE void multiply_unit(const Codebook& book, const Plane& plane, const Path& path,
                              const Products& products, size_t depth, int32_t* sums) {
  // With its subset spelled out, a trellis code is a plain one with a bit more.
  constexpr Format kPlain{kFormat.level_bits(), false};
  U8 planes[kPlain.width];
  unroll<kFormat.width>([&](auto p) ROTAQ_INLINE_LAMBDA { planes[p] = plane(p); });
  if constexpr (kFormat.trellis) {
    const U8 now = planes[kFormat.width - 1];
    const auto parity = [&](auto mask) ROTAQ_INLINE_LAMBDA {
      constexpr unsigned kMask = mask;
      U8 bits = (kMask & 1) != 0 ? now : hn::Zero(kU8);
      unroll<4, 1>([&](auto back) ROTAQ_INLINE_LAMBDA {
        if constexpr (((kMask >> back) & 1) != 0) bits = hn::Xor(bits, path(back));
      });
      return bits;
    };
    planes[kFormat.width - 1] = parity(std::integral_constant<unsigned, kSubsetHighMask>{});
    planes[kFormat.width] = parity(std::integral_constant<unsigned, kSubsetLowMask>{});
  }
  U8 unused = hn::Zero(kU8);
  constexpr size_t kBytes = kFormat.width >= kFineWidth ? 2 : 1;
  U8 levels[kBytes][8];
  unpack_unit<kPlain, kBytes>(book, planes, unused,
                              [&](auto t, auto byte, U8 found)
                                  ROTAQ_INLINE_LAMBDA { levels[byte][t] = found; });
  for (size_t byte = 0; byte < kBytes; ++byte) {
    add_dots(levels[byte], products, depth, sums + byte * products.fine_offset);
  }
}

// Widens the bytes after a key run's last whole word to words, laid out like the others.
void widen_key_tail(PlaneLayout layout, const uint8_t* planes, uint32_t* words) {
  for (size_t plane = 0; plane < layout.width; ++plane) {
    for (size_t token = 0; token < kPageTokens; token += kFloats) {
      I32 word = hn::Zero(kI32);
      for (size_t byte = layout.key_tail_bytes(); byte-- > 0;) {
        const auto bytes =
            hn::LoadU(kNarrow<uint8_t>, planes + layout.key_tail(plane, byte) + token);
        word = hn::Or(hn::ShiftLeft<8>(word), hn::PromoteTo(kI32, bytes));
      }
      hn::Store(hn::BitCast(kU32, word), kU32, words + plane * kPageTokens + token);
    }
  }
}

template <Format kFormat>
HWY_NOINLINE void multiply_keys_in(const Run& run, size_t column, const uint8_t* planes,
                                   const uint8_t* upcoming, const Products products) {
  const PlaneLayout layout{kFormat.width, run.count};
  const Codebook& book = *run.codebook;
  HWY_ALIGN static constexpr uint8_t kStart[kPageTokens * 4] = {};
  HWY_ALIGN uint32_t tail[kFormat.width * kPageTokens];
  const uint8_t* earlier = kStart;
  for (size_t word = 0; word * kWordBits < layout.count; ++word) {
    const uint8_t* words = planes + layout.key_word(word, 0);
    const uint8_t* later = upcoming + layout.key_word(word, 0);
    if (word == layout.key_words()) {
      widen_key_tail(layout, planes, tail);
      words = reinterpret_cast<const uint8_t*>(tail);
    }
    for (size_t at = 0; at < kPageTokens * 4; at += kVectorBytes) {
      const auto plane = [&](size_t p) ROTAQ_INLINE_LAMBDA {
        prefetch(later + layout.key_word(0, p) + at);
        return hn::LoadU(kU8, words + layout.key_word(0, p) + at);
      };
      const auto path = [&](auto back) ROTAQ_INLINE_LAMBDA {
        const U8 now = hn::LoadU(kU8, words + layout.key_word(0, kFormat.width - 1) + at);
        const U8 before = hn::LoadU(kU8, earlier + at);
        return hn::BitCast(kU8,
                           hn::Or(hn::ShiftLeft<back>(hn::BitCast(kU32, now)),
                                  hn::ShiftRight<kWordBits - back>(hn::BitCast(kU32, before))));
      };
      multiply_unit<kFormat>(book, plane, path, products, column + word * kWordBits,
                             products.sums + at / 4);
    }
    earlier = words + layout.key_word(0, kFormat.width - 1);
  }
}

template <Format kFormat>
HWY_NOINLINE void multiply_values_in(const Run& run, size_t column, const uint8_t* planes,
                                     const uint8_t* upcoming, const Products products) {
  const PlaneLayout layout{kFormat.width, run.count};
  const Codebook& book = *run.codebook;
  for (size_t half = 0; half < 2; ++half) {
    for (size_t first = 0; first < layout.count; first += kFloats) {
      const auto plane = [&](size_t p) ROTAQ_INLINE_LAMBDA {
        prefetch(upcoming + layout.value_word(half, p, first));
        return hn::LoadU(kU8, planes + layout.value_word(half, p, first));
      };
      // The coordinates before are the words before, and zero before the run's first.
      const auto path = [&](auto back) ROTAQ_INLINE_LAMBDA {
        const U8 bits =
            hn::LoadU(kU8, planes + layout.value_word(half, kFormat.width - 1, first) - 4 * back);
        return first > 0 ? bits : hn::IfThenZeroElse(hn::FirstN(kU8, 4 * back), bits);
      };
      const size_t block = (column + first) / kPageTokens;
      const size_t at = block * products.count * kPageTokens + (column + first) % kPageTokens;
      multiply_unit<kFormat>(book, plane, path, products, half * kWordBits, products.sums + at);
    }
  }
}

void multiply_keys(const Run& run, size_t column, const uint8_t* planes, const uint8_t* upcoming,
                   const Products& products) {
  with_format(run.format(), [&](auto format) {
    multiply_keys_in<decltype(format)::value>(run, column, planes, upcoming, products);
  });
}

void multiply_values(const Run& run, size_t column, const uint8_t* planes, const uint8_t* upcoming,
                     const Products& products) {
  with_format(run.format(), [&](auto format) {
    multiply_values_in<decltype(format)::value>(run, column, planes, upcoming, products);
  });
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rotaq::detail {

void multiply_keys(const Run& run, size_t column, const uint8_t* planes, const uint8_t* upcoming,
                   const Products& products) {
  ROTAQ_DISPATCH(multiply_keys)(run, column, planes, upcoming, products);
}

void multiply_values(const Run& run, size_t column, const uint8_t* planes, const uint8_t* upcoming,
                     const Products& products) {
  ROTAQ_DISPATCH(multiply_values)(run, column, planes, upcoming, products);
}

}  // namespace rotaq::detail
#endif
