#include "index/sieve.h"

#include "simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "index/sieve_tables.cc"
#include <hwy/foreach_target.h>

#include "index/sieve-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

float fill_sign_tables(const float* query, size_t units, uint8_t* tables) {
  F32 widest = hn::Zero(kF32);
  for (size_t i = 0; i < units * kUnit; i += kFloats) {
    const F32 sizes = hn::Abs(hn::LoadU(kF32, query + i));
    const F32 pairs = hn::Add(sizes, swap_lanes<1>(sizes));
    widest = hn::Max(widest, hn::Add(pairs, swap_lanes<2>(pairs)));
  }
  const float reach = hn::GetLane(hn::MaxOfLanes(kF32, widest));
  const float gain = reach > 1e-33F ? (kTableMiddle - 0.01F) / reach : 0;
  for (size_t entry = 0; entry < 16; entry += kFloats) {
    F32 signs[4];
    unroll<4>([&](auto bit) ROTAQ_INLINE_LAMBDA {
      const auto set = hn::TestBit(hn::Iota(kI32, entry), hn::Set(kI32, 1 << bit));
      signs[bit] =
          hn::IfThenElse(hn::RebindMask(kF32, set), hn::Set(kF32, gain), hn::Set(kF32, -gain));
    });
    for (size_t i = 0; i < units * kUnit; i += 4) {
      F32 sum = hn::Set(kF32, kTableMiddle + 0.5F);
      unroll<4>([&](auto bit) ROTAQ_INLINE_LAMBDA {
        sum = hn::MulAdd(signs[bit], hn::Set(kF32, query[i + bit]), sum);
      });
      hn::Store(hn::DemoteTo(kNarrow<uint8_t>, hn::ConvertTo(kI32, sum)), kNarrow<uint8_t>,
                tables + 4 * i + entry);
    }
  }
  return gain;
}

// Sums of bytes in 16 bits. Adding the bytes as words, and their high halves again, takes fewer
// steps than widening them.
struct WideSums {
  HWY_INLINE WideSums() : words(hn::Zero(kU16)), odd(hn::Zero(kU16)) {}

  ROTAQ_INLINE void add(U8 bytes) {
    words = hn::Add(words, hn::BitCast(kU16, bytes));
    odd = hn::Add(odd, hn::ShiftRight<8>(hn::BitCast(kU16, bytes)));
  }
  // Those of byte t of each 32-bit lane.
  [[nodiscard]] ROTAQ_INLINE Vec<uint32_t> quarter(size_t t) const {
    const auto pairs = hn::BitCast(kU32, t % 2 == 1 ? odd : hn::Sub(words, hn::ShiftLeft<8>(odd)));
    return t < 2 ? hn::And(pairs, hn::Set(kU32, 0xFFFF)) : hn::ShiftRight<16>(pairs);
  }

  U16 words;
  U16 odd;
};

HWY_INLINE WideSums look_up_column(const SignReader& reader, size_t column, const Sieve& sieve) {
  const U8 nibble = hn::Set(kU8, 15);
  WideSums sums;
  const auto* tables = static_cast<const uint8_t*>(sieve.query);
  for (size_t unit = 0; unit < sieve.depth; ++unit, tables += kTableBytesPerUnit) {
    U8 signs[kUnitBytes];
    reader.read(column, unit, signs);
    U8 narrow;
    unroll<kUnitBytes>([&](auto j) ROTAQ_INLINE_LAMBDA {
      reader.fetch(column, unit, j);
      const auto look_up = [&](size_t half, U8 index) ROTAQ_INLINE_LAMBDA {
        return hn::TableLookupBytes(hn::LoadDup128(kU8, tables + (2 * j + half) * 16),
                                    hn::And(index, nibble));
      };
      const U8 both = hn::Add(look_up(0, signs[j]), look_up(1, shift_dirty<-4>(signs[j])));
      narrow = in_register(j % 4 == 0 ? both : hn::Add(narrow, both));
      if constexpr (j % 4 == 3) sums.add(narrow);
    });
  }
  return sums;
}

void sift_by_tables(const Snapshot& snapshot, std::span<const BlockRef> blocks, size_t count,
                    std::span<const Sieve> sieves) {
  const Factors factors(snapshot);
  SignReader reader(snapshot, blocks);
  for (size_t b = 0; b < count; ++b) {
    reader.open(b, sieves.front().depth);
    const size_t page = factors.page_of(blocks[b]);
    for (const Sieve& sieve : sieves) {
      const Bound& bound = sieve.bounds[sieve.depth - 1];
      for (size_t column = 0; column < kColumns; ++column) {
        const WideSums sums = look_up_column(reader, column, sieve);
        factors.sift_signs(
            blocks[b], page, column, sieve, bound.margin, [&](size_t t) ROTAQ_INLINE_LAMBDA {
              return on_line(bound.gain, hn::BitCast(kI32, sums.quarter(t)), bound.offset);
            });
      }
    }
  }
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rotaq::detail {

float fill_sign_tables(const float* query, size_t units, uint8_t* tables) {
  return ROTAQ_DISPATCH(fill_sign_tables)(query, units, tables);
}

void sift_by_tables(const Snapshot& snapshot, std::span<const BlockRef> blocks, size_t count,
                    std::span<const Sieve> sieves) {
  ROTAQ_DISPATCH(sift_by_tables)(snapshot, blocks, count, sieves);
}

}  // namespace rotaq::detail
#endif
