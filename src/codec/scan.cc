#include "codec/scan.h"

#include <algorithm>
#include <cmath>

#include "simd/floats.h"
#include "simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/scan.cc"
#include <hwy/foreach_target.h>

#include "codec/unpack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

// Splits whole units of values, each within +-63 * 128 after the gain, into their two digits.
void split_digits(const float* values, size_t count, float gain, int8_t* high, int8_t* low) {
  const hn::Full128<int8_t> block;
  for (size_t first = 0; first < count; first += kUnit) {
    HWY_ALIGN float unit[kUnit] = {};
    std::copy_n(values + first, std::min(kUnit, count - first), unit);
    HWY_ALIGN int8_t digits[2][kUnit];
    for (size_t i = 0; i < kUnit; i += kFloats) {
      const F32 scaled = hn::Mul(hn::Load(kF32, unit + i), hn::Set(kF32, gain));
      const I32 whole = hn::NearestInt(hn::Floor(hn::Add(scaled, hn::Set(kF32, 0.5F))));
      const I32 upper = hn::ShiftRight<7>(hn::Add(whole, hn::Set(kI32, 64)));
      const I32 lower = hn::Sub(whole, hn::ShiftLeft<7>(upper));
      hn::Store(hn::DemoteTo(kNarrow<int8_t>, upper), kNarrow<int8_t>, digits[0] + i);
      hn::Store(hn::DemoteTo(kNarrow<int8_t>, lower), kNarrow<int8_t>, digits[1] + i);
    }
    for (size_t digit = 0; digit < 2; ++digit) {
      hn::Vec<decltype(block)> v[8];
      for (size_t i = 0; i < 8; ++i) v[i] = hn::Load(block, digits[digit] + 16 * i);
      interleave<4>(v);
      int8_t* out = (digit == 0 ? high : low) + first;
      for (size_t i = 0; i < 8; ++i) hn::Store(v[i], block, out + 16 * i);
    }
  }
}

// Asks for one unit's share of the bytes of the rows that a later step will read.
template <Format kFormat>
HWY_INLINE void prefetch_unit(const CodeRef* rows, size_t offset, size_t slices, size_t unit) {
  constexpr size_t kShare = kFormat.width * kUnitBytes;
  unroll<kBlocks>([&](auto b) ROTAQ_INLINE_LAMBDA {
    if (unit < slices) hwy::Prefetch(rows[b].slices + unit * kSliceStride);
    const uint8_t* share = rows[b].rest + offset + (unit + 1) * kShare - 1;
    hwy::Prefetch(share);
    if constexpr (kShare > kCacheLine) hwy::Prefetch(share - kCacheLine);
  });
}

template <Format kFormat>
void add_dots_in(const Run& run, const RunQuery& query, const CodeRefs& codes, float* dots) {
  constexpr size_t kLevelDigits = kFormat.wide() ? 2 : 1;
  constexpr size_t kProducts = 2 * kLevelDigits;
  // Two chains of sums for each product hide the multiplier's latency, where registers allow.
  constexpr size_t kChains = kRegisters >= 32 ? 2 : 1;
  const ByteWeights weights[2] = {query.digit(0), query.digit(1)};
  const size_t units = run.units();
  const size_t count = codes.rows.size();
  const size_t slices = run.offset == 0 ? codes.slices : 0;
  // About 4 KiB ahead covers the latency of memory.
  const size_t ahead = round_up(ceil_div(4096, run.bytes() + 32), kBlocks);

  for (size_t first = 0; first < count; first += kFloats) {
    // Block b of group g is row first + 4b + g, which the transpose below puts in lane 4b + g.
    I32 totals[kProducts][4];
    for (size_t group = 0; group < 4; ++group) {
      if (first + group >= count) {
        for (auto& total : totals) total[group] = hn::Zero(kI32);
        continue;
      }
      RunReader<kFormat> reader(run, codes, first + group, 4);
      const size_t later = first + kFloats + group * kBlocks + ahead - kBlocks;
      const CodeRef* upcoming = later + kBlocks <= count ? &codes.rows[later] : nullptr;
      I32 sums[kProducts * kChains];
      unroll<kProducts * kChains>([&](auto s) ROTAQ_INLINE_LAMBDA { sums[s] = hn::Zero(kI32); });
      for (size_t unit = 0; unit < units; ++unit) {
        if (upcoming != nullptr) prefetch_unit<kFormat>(upcoming, run.offset, slices, unit);
        reader.template read<kLevelDigits>(
            unit, [&](auto t, auto level_digit, U8 bytes) ROTAQ_INLINE_LAMBDA {
              unroll<2>([&](auto digit) ROTAQ_INLINE_LAMBDA {
                I32& sum = sums[(2 * level_digit + digit) * kChains + t % kChains];
                sum = dot_bytes(sum, bytes,
                                hn::LoadDup128(kI8, weights[digit].values + unit * kUnit + 16 * t));
              });
            });
      }
      unroll<kProducts>([&](auto p) ROTAQ_INLINE_LAMBDA {
        totals[p][group] =
            kChains == 1 ? sums[p] : hn::Add(sums[p * kChains], sums[p * kChains + kChains - 1]);
      });
    }

    F32 value = hn::Zero(kF32);
    unroll<kProducts>([&](auto p) ROTAQ_INLINE_LAMBDA {
      I32 v[4] = {totals[p][0], totals[p][1], totals[p][2], totals[p][3]};
      interleave<2>(v);
      const I32 sum = hn::Add(hn::Add(v[0], v[1]), hn::Add(v[2], v[3]));
      // A byte stands for the odd integer 2 * byte - 255.
      const I32 offset = hn::Set(kI32, (2 * kByteOffset - 255) * weights[p % 2].sum);
      const F32 exact = hn::ConvertTo(kF32, hn::Add(hn::Add(sum, offset), sum));
      constexpr float kWeight = (p % 2 == 0 ? 128 : 1) * (p / 2 + 1 < kLevelDigits ? 256 : 1);
      value = hn::Add(value, hn::Mul(exact, hn::Set(kF32, kWeight)));
    });
    value = hn::Mul(hn::Mul(value, hn::Set(kF32, run.codebook->step)), hn::Set(kF32, query.gain()));
    hn::StoreU(hn::Add(hn::LoadU(kF32, dots + first), value), kF32, dots + first);
  }
}

void add_dots(const Run& run, const RunQuery& query, const CodeRefs& codes, float* dots) {
  with_format(run.format(),
              [&](auto format) { add_dots_in<decltype(format)::value>(run, query, codes, dots); });
}

// The level bytes of a few units of kBlocks rows, by unit, digit and t; see unpack_unit.
constexpr size_t kPieceUnits = 4;
using Piece = U8[kPieceUnits][2][8];

template <Format kFormat>
HWY_NOINLINE void unpack_piece(const Run& run, const CodeRefs& codes, size_t row, size_t row_step,
                               size_t unit, size_t units, Piece& piece) {
  RunReader<kFormat> reader(run, codes, row, row_step);
  reader.seek(unit);
  for (size_t u = 0; u < units; ++u) {
    reader.template read<kFormat.wide() ? 2 : 1>(
        unit + u,
        [&](auto t, auto digit, U8 bytes) ROTAQ_INLINE_LAMBDA { piece[u][digit][t] = bytes; });
  }
}

auto piece_unpacker(Format format) {
  decltype(&unpack_piece<Format{1, false}>) unpack = nullptr;
  with_format(format, [&](auto tag) { unpack = &unpack_piece<decltype(tag)::value>; });
  return unpack;
}

void unpack_panel(const Run& run, const CodeRefs& codes, uint8_t* panel) {
  const auto unpack = piece_unpacker(run.format());
  for (size_t first = 0; first < kPanelRows; first += kFloats) {
    for (size_t unit = 0; unit < run.units(); unit += kPieceUnits) {
      const size_t units = std::min(kPieceUnits, run.units() - unit);
      Piece pieces[4];
      for (size_t g = 0; g < 4; ++g) unpack(run, codes, first + g, 4, unit, units, pieces[g]);
      for (size_t i = 0; i < 8 * units; ++i) {
        I32 v[4];
        unroll<4>([&](auto g) ROTAQ_INLINE_LAMBDA {
          v[g] = hn::BitCast(kI32, pieces[g][i / 8][0][i % 8]);
        });
        interleave<2>(v);
        unroll<4>([&](auto quad) ROTAQ_INLINE_LAMBDA {
          hn::Store(hn::BitCast(kU8, v[quad]), kU8,
                    panel + panel_offset(first, unit * kUnit + 16 * i + 4 * quad));
        });
      }
    }
  }
}

void unpack_levels(const Run& run, const CodeRefs& codes, size_t units, Strided<int16_t> levels) {
  const auto unpack = piece_unpacker(run.format());
  const bool wide = run.format().wide();
  const size_t count = codes.rows.size();
  for (size_t first = 0; first < count; first += kBlocks) {
    int16_t* rows[kBlocks];
    for (size_t b = 0; b < kBlocks; ++b) rows[b] = levels[std::min(first + b, count - 1)];
    Piece piece;
    for (size_t unit = 0; unit < units; ++unit) {
      if (unit % kPieceUnits == 0) {
        unpack(run, codes, first, 1, unit, std::min(kPieceUnits, units - unit), piece);
      }
      auto& bytes = piece[unit % kPieceUnits];
      interleave<3>(bytes[0]);
      if (wide) interleave<3>(bytes[1]);
      for (size_t i = 0; i < 8; ++i) {
        U8 words[2] = {bytes[wide ? 1 : 0][i], wide ? bytes[0][i] : hn::Zero(kU8)};
        interleave<1>(words);
        unroll<2>([&](auto half) ROTAQ_INLINE_LAMBDA {
          const U16 stored = hn::BitCast(kU16, words[half]);
          const U16 odd = hn::Sub(hn::Add(stored, stored), hn::Set(kU16, wide ? 65535 : 255));
          store_blocks(hn::BitCast(kU8, odd),
                       [&](size_t b) { return rows[b] + unit * kUnit + 16 * i + 8 * half; });
        });
      }
    }
  }
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rotaq::detail {

void RunQuery::assign(const Run& run, const float* values) {
  constexpr float kLargest = (kMaxWeight - 1) * 128;
  const size_t padded = run.units() * kUnit;
  digits_.resize(2 * padded);
  const float largest = max_magnitude(values, run.count);
  const bool zero = largest < 1e-33F;  // Its reciprocal would overflow.
  gain_ = zero ? 0 : largest / kLargest;
  int8_t* high = digits_.data();
  ROTAQ_DISPATCH(split_digits)
  (values, run.count, zero ? 0 : kLargest / largest, high, high + padded);
  sums_[0] = sum_bytes(high, padded);
  sums_[1] = sum_bytes(high + padded, padded);
}

double RunQuery::length(size_t digit) const {
  return std::sqrt(sum_squares(this->digit(digit).values, digits_.size() / 2));
}

void add_dots(const Run& run, const RunQuery& query, const CodeRefs& codes, float* dots) {
  ROTAQ_DISPATCH(add_dots)(run, query, codes, dots);
}

void unpack_panel(const Run& run, const CodeRefs& codes, uint8_t* panel) {
  ROTAQ_DISPATCH(unpack_panel)(run, codes, panel);
}

void unpack_levels(const Run& run, const CodeRefs& codes, size_t units, Strided<int16_t> levels) {
  ROTAQ_DISPATCH(unpack_levels)(run, codes, units, levels);
}

}  // namespace rotaq::detail
#endif
