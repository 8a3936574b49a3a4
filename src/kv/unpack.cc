#include "kv/unpack.h"

#include "kv/page_codec.h"
#include "simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kv/unpack.cc"
#include <hwy/foreach_target.h>

#include "codec/unpack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

static_assert(kPageTokens == kPanelRows);

// Unpacks a word in each lane into eight quads of a panel. plane(p) is the words of plane p, and
// path(k), for the trellis, the path bits of k coordinates before those.
template <Format kFormat, class Plane, class Path>
HWY_INLINE void unpack_words(const Codebook& book, const Plane& plane, const Path& path,
                             uint8_t* out, size_t fine_offset) {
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
  unpack_unit<kPlain, (kFormat.width >= kFineWidth ? 2 : 1)>(
      book, planes, unused, [&](auto t, auto digit, U8 bytes) ROTAQ_INLINE_LAMBDA {
        hn::Store(bytes, kU8, out + digit * fine_offset + panel_offset(0, place_in_word(0, t)));
      });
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
HWY_NOINLINE void unpack_keys_in(const Run& run, const uint8_t* planes, const uint8_t* upcoming,
                                 const PanelTarget target) {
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
    uint8_t* out = target.panels + panel_offset(0, target.column + word * kWordBits);
    for (size_t at = 0; at < kPageTokens * 4; at += kVectorBytes) {
      const auto plane = [&](size_t p) ROTAQ_INLINE_LAMBDA {
        hwy::Prefetch(later + layout.key_word(0, p) + at);
        return hn::LoadU(kU8, words + layout.key_word(0, p) + at);
      };
      const auto path = [&](auto back) ROTAQ_INLINE_LAMBDA {
        const U8 now = hn::LoadU(kU8, words + layout.key_word(0, kFormat.width - 1) + at);
        const U8 before = hn::LoadU(kU8, earlier + at);
        return hn::BitCast(kU8,
                           hn::Or(hn::ShiftLeft<back>(hn::BitCast(kU32, now)),
                                  hn::ShiftRight<kWordBits - back>(hn::BitCast(kU32, before))));
      };
      unpack_words<kFormat>(book, plane, path, out + at, target.fine_offset);
    }
    earlier = words + layout.key_word(0, kFormat.width - 1);
  }
}

template <Format kFormat>
HWY_NOINLINE void unpack_values_in(const Run& run, const uint8_t* planes, const uint8_t* upcoming,
                                   const PanelTarget target) {
  const PlaneLayout layout{kFormat.width, run.count};
  const Codebook& book = *run.codebook;
  for (size_t half = 0; half < 2; ++half) {
    for (size_t first = 0; first < layout.count; first += kFloats) {
      const auto plane = [&](size_t p) ROTAQ_INLINE_LAMBDA {
        hwy::Prefetch(upcoming + layout.value_word(half, p, first));
        return hn::LoadU(kU8, planes + layout.value_word(half, p, first));
      };
      // The coordinates before are the words before, and zero before the run's first.
      const auto path = [&](auto back) ROTAQ_INLINE_LAMBDA {
        const U8 bits =
            hn::LoadU(kU8, planes + layout.value_word(half, kFormat.width - 1, first) - 4 * back);
        return first > 0 ? bits : hn::IfThenZeroElse(hn::FirstN(kU8, 4 * back), bits);
      };
      const size_t column = target.column + first;
      uint8_t* panel = target.panels + column / kPanelRows * (kPanelRows * kPageTokens);
      unpack_words<kFormat>(book, plane, path,
                            panel + panel_offset(column % kPanelRows, half * kWordBits),
                            target.fine_offset);
    }
  }
}

void unpack_keys(const Run& run, const uint8_t* planes, const uint8_t* upcoming,
                 const PanelTarget& target) {
  with_format(run.format(), [&](auto format) {
    unpack_keys_in<decltype(format)::value>(run, planes, upcoming, target);
  });
}

void unpack_values(const Run& run, const uint8_t* planes, const uint8_t* upcoming,
                   const PanelTarget& target) {
  with_format(run.format(), [&](auto format) {
    unpack_values_in<decltype(format)::value>(run, planes, upcoming, target);
  });
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rotaq::detail {

void unpack_keys(const Run& run, const uint8_t* planes, const uint8_t* upcoming,
                 const PanelTarget& target) {
  ROTAQ_DISPATCH(unpack_keys)(run, planes, upcoming, target);
}

void unpack_values(const Run& run, const uint8_t* planes, const uint8_t* upcoming,
                   const PanelTarget& target) {
  ROTAQ_DISPATCH(unpack_values)(run, planes, upcoming, target);
}

}  // namespace rotaq::detail
#endif
