// From bit planes to level bytes, for every format and every kernel that reads codes.

#if defined(ROTAQ_CODEC_UNPACK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROTAQ_CODEC_UNPACK_INL_H
#undef ROTAQ_CODEC_UNPACK_INL_H
#else
#define ROTAQ_CODEC_UNPACK_INL_H
#endif

#include "codec/run.h"
#include "codec/trellis.h"
#include "simd/primitives-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

// The trellis's two subset bits for the 128 coordinates of each block. `earlier` holds the path
// bits of the unit before.
ROTAQ_INLINE void subset_planes(U8 path, U8 earlier, U8& high, U8& low) {
  const auto now = hn::BitCast(kU64, path);
  const auto before = hn::BitCast(kU64, hn::CombineShiftRightBytes<8>(kU8, path, earlier));
  const auto parity = [&](auto mask) ROTAQ_INLINE_LAMBDA {
    auto bits = (mask & 1) != 0 ? now : hn::Zero(kU64);
    unroll<4, 1>([&](auto back) ROTAQ_INLINE_LAMBDA {
      if constexpr (((decltype(mask)::value >> back) & 1) != 0) {
        bits = hn::Xor(bits, shift_in<back>(now, before));
      }
    });
    return hn::BitCast(kU8, bits);
  };
  high = parity(std::integral_constant<unsigned, kSubsetHighMask>{});
  low = parity(std::integral_constant<unsigned, kSubsetLowMask>{});
}

// Transposes the bits of kCount vectors (1, 2, 4 or 8) within each byte. Before, planes[p] holds
// bit p of eight numbers. After, number t is the field of planes[t % kCount] that starts at bit
// t - t % kCount. For four planes, with the numbers a to h:
//
//   planes[0] = h0 g0 f0 e0 d0 c0 b0 a0        e3 e2 e1 e0 a3 a2 a1 a0
//   planes[1] = h1 g1 f1 e1 d1 c1 b1 a1   ->   f3 f2 f1 f0 b3 b2 b1 b0   and so on.
template <size_t kCount>
ROTAQ_INLINE void transpose_bits(U8 (&planes)[kCount]) {
  unroll<3>([&](auto stage) ROTAQ_INLINE_LAMBDA {
    constexpr int kStep = 1 << stage;
    const U8 keep = repeated(stage == 0 ? 0x55 : stage == 1 ? 0x33 : 0x0F);
    unroll<kCount>([&](auto p) ROTAQ_INLINE_LAMBDA {
      if constexpr ((p & kStep) == 0 && p + kStep < kCount) {
        exchange_bits<kStep>(keep, planes[p], planes[p + kStep]);
      }
    });
  });
}

// Unpacks one unit of kBlocks rows, a row in each block. `planes` are the stored planes, and
// `earlier` carries the path from one unit to the next, from zero.
//
// Calls use(t, digit, bytes) for each t below 8 and each digit below kDigits. Byte l of a block
// is then Codebook::bytes[digit] of that row's coordinate 8l + t: the "scan order".
template <Format kFormat, size_t kDigits, class Use>
HWY_INLINE void unpack_unit(const Codebook& book, const U8 (&planes)[kFormat.width], U8& earlier,
                            const Use& use) {
  constexpr size_t kBits = kFormat.level_bits();
  U8 number[kBits];  // From the lowest bit.
  constexpr size_t kStored = kFormat.width - (kFormat.trellis ? 1 : 0);
  unroll<kStored>([&](auto p) ROTAQ_INLINE_LAMBDA { number[kBits - 1 - p] = planes[p]; });
  if constexpr (kFormat.trellis) {
    subset_planes(planes[kStored], earlier, number[1], number[0]);
    earlier = planes[kStored];
  }

  // Level n - 1 - i is the negative of level i, so a table of the positive half serves both.
  constexpr bool kFolded = !kFormat.signed_tables();
  constexpr size_t kIndexBits = kBits - (kFolded ? 1 : 0);
  constexpr size_t kFields = kIndexBits <= 2 ? kIndexBits : kIndexBits <= 4 ? 4 : 8;
  const U8 negative = hn::Not(number[kBits - 1]);
  U8 fields[kFields];
  unroll<kFields>([&](auto p) ROTAQ_INLINE_LAMBDA {
    // The tables repeat, so the bits above an index may be anything.
    const U8 plane = number[p < kIndexBits ? p : 0];
    fields[p] = kFolded ? hn::Xor(plane, negative) : plane;
  });
  transpose_bits(fields);

  unroll<8>([&](auto t) ROTAQ_INLINE_LAMBDA {
    const U8 index = shift_dirty<-static_cast<int>(t - t % kFields)>(fields[t % kFields]);
    unroll<kDigits>([&](auto digit) ROTAQ_INLINE_LAMBDA {
      const U8 bytes = lookup_bytes<kIndexBits>(book.bytes[digit].data(), index);
      if constexpr (kFolded) {
        use(t, digit, flip_where(hn::TestBit(negative, repeated(1 << t)), bytes));
      } else {
        use(t, digit, bytes);
      }
    });
  });
}

// Reads one run of kBlocks codes, unit after unit from the first.
template <Format kFormat>
class RunReader {
 public:
  // Block b reads row first + b * step, or the last row if there is none.
  HWY_INLINE RunReader(const Run& run, const CodeRefs& codes, size_t first, size_t step = 1)
      : book_(*run.codebook),
        plane_bytes_(run.plane_bytes()),
        slices_(run.offset == 0 ? codes.slices : 0) {
    unroll<kBlocks>([&](auto b) ROTAQ_INLINE_LAMBDA {
      const CodeRef& row = codes.rows[std::min(first + b * step, codes.rows.size() - 1)];
      rows_[b] = {row.slices, row.rest + run.offset};
    });
  }

  // Makes `unit` the next to read.
  HWY_INLINE void seek(size_t unit) {
    if (kFormat.trellis && unit > 0) earlier_ = load(kFormat.width - 1, unit - 1);
  }

  // See unpack_unit. Coordinates past the run's end get arbitrary levels.
  template <size_t kDigits, class Use>
  HWY_INLINE void read(size_t unit, const Use& use) {
    U8 planes[kFormat.width];
    unroll<kFormat.width>([&](auto p) ROTAQ_INLINE_LAMBDA { planes[p] = load(p, unit); });
    unpack_unit<kFormat, kDigits>(book_, planes, earlier_, use);
  }

 private:
  [[nodiscard]] HWY_INLINE U8 load(size_t plane, size_t unit) const {
    if (plane == 0 && unit < slices_) {
      return load_blocks([&](size_t b) { return rows_[b].slices + unit * kSliceStride; });
    }
    const size_t at = plane * plane_bytes_ + unit * kUnitBytes;
    return load_blocks([&](size_t b) { return rows_[b].rest + at; });
  }

  U8 earlier_ = hn::Zero(kU8);
  const Codebook& book_;
  size_t plane_bytes_;
  size_t slices_;
  CodeRef rows_[kBlocks];
};

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
