#include "codec/scan.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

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

// Asks for the bytes of some rows that lie apart.
HWY_NOINLINE void prefetch_rows(const Run& run, const CodeRefs& codes, size_t first, size_t end) {
  const size_t slices = run.offset == 0 ? codes.slices : 0;
  for (size_t r = first; r < std::min(end, codes.rows.size()); ++r) {
    for (size_t u = 0; u < slices; ++u) prefetch(codes.rows[r].slices + u * kSliceStride);
    const uint8_t* rest = codes.rows[r].rest + run.offset;
    prefetch(rest + slices * kUnitBytes, run.bytes() - slices * kUnitBytes);
    prefetch(rest + run.bytes() - 1);
  }
}

// Block b of sums[4 * p] adds up to product p of row first + b * step. Meanwhile it asks for as
// many bytes as it reads, from `upcoming` on.
template <Format kFormat>
HWY_INLINE void multiply_rows(const Run& run, const RunQuery& query, const CodeRefs& codes,
                              size_t first, size_t step, const uint8_t* upcoming, I32* out) {
  constexpr size_t kLevelDigits = kFormat.wide() ? 2 : 1;
  RunReader<kFormat> reader(run, codes, first, step);
  const int8_t* weights[2] = {query.digit(0).values, query.digit(1).values};
  I32 sums[2 * kLevelDigits];
  unroll<2 * kLevelDigits>([&](auto p) ROTAQ_INLINE_LAMBDA { sums[p] = hn::Zero(kI32); });
  for (size_t unit = 0, units = run.units(); unit < units; ++unit) {
    constexpr size_t kRead = kFormat.width * kVectorBytes;
    unroll<ceil_div(kRead, kCacheLine)>([&](auto line) ROTAQ_INLINE_LAMBDA {
      prefetch(upcoming + unit * kRead + line * kCacheLine);
    });
    reader.template read<kLevelDigits>(unit, [&](auto t, auto level_digit,
                                                 U8 bytes) ROTAQ_INLINE_LAMBDA {
      unroll<2>([&](auto digit) ROTAQ_INLINE_LAMBDA {
        I32& sum = sums[2 * level_digit + digit];
        sum = dot_bytes(sum, bytes, hn::LoadDup128(kI8, weights[digit] + unit * kUnit + 16 * t));
      });
    });
  }
  unroll<2 * kLevelDigits>([&](auto p) ROTAQ_INLINE_LAMBDA { out[4 * p] = sums[p]; });
}

HWY_INLINE F32 apply_gains(const Run& run, const RunQuery& query, F32 sums) {
  return hn::Mul(hn::Mul(sums, hn::Set(kF32, run.codebook->step)), hn::Set(kF32, query.gain()));
}

template <Format kFormat>
void add_dots_in(const Run& run, const RunQuery& query, const CodeRefs& codes, float* dots) {
  constexpr size_t kLevelDigits = kFormat.wide() ? 2 : 1;
  constexpr size_t kProducts = 2 * kLevelDigits;
  const ByteWeights weights[2] = {query.digit(0), query.digit(1)};
  const size_t count = codes.rows.size();
  const size_t share = codes.upcoming.size() / std::max<size_t>(count, 1) * kBlocks;
  const size_t read = run.units() * kFormat.width * kVectorBytes;
  size_t fetched = 0;

  for (size_t first = 0; first < count; first += kFloats) {
    // Block b of group g is row first + b * groups + g, which the transpose below puts in lane 4b +
    // g.
    const size_t groups = std::min<size_t>(ceil_div(count - first, kBlocks), 4);
    I32 totals[kProducts][4];
    for (size_t group = 0; group < 4; ++group) {
      if (group >= groups) {
        for (auto& total : totals) total[group] = hn::Zero(kI32);
        continue;
      }
      const auto* upcoming = reinterpret_cast<const uint8_t*>(weights[0].values);
      if (share > 0) {
        upcoming = codes.upcoming.data() + (first / kBlocks + group) * share;
        if (share > read) prefetch(upcoming + read, share - read);
      } else {
        const size_t end = first + 2 * kFloats + group * kBlocks;
        prefetch_rows(run, codes, std::exchange(fetched, end), end);
      }
      multiply_rows<kFormat>(run, query, codes, first + group, groups, upcoming, &totals[0][group]);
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
    value = apply_gains(run, query, value);
    if (groups == 4) {
      hn::StoreU(hn::Add(hn::LoadU(kF32, dots + first), value), kF32, dots + first);
      continue;
    }
    HWY_ALIGN float lanes[kFloats];
    hn::Store(value, kF32, lanes);
    for (size_t b = 0; b < kBlocks; ++b) {
      for (size_t g = 0; g < groups; ++g) dots[first + b * groups + g] += lanes[4 * b + g];
    }
  }
}

void add_dots(const Run& run, const RunQuery& query, const CodeRefs& codes, float* dots) {
  with_format(run.format(),
              [&](auto format) { add_dots_in<decltype(format)::value>(run, query, codes, dots); });
}

// Adds what add_dots would, given multiply_panel's sums for the query's two digits.
void add_panel_sums(const Run& run, const RunQuery& query, const int32_t* sums, size_t rows,
                    float* dots) {
  for (size_t r = 0; r < rows; r += kFloats) {
    const auto exact = [&](size_t digit) ROTAQ_INLINE_LAMBDA {
      const I32 sum = hn::Load(kI32, sums + digit * kPanelRows + r);
      return hn::ConvertTo(kF32, hn::Add(hn::Add(sum, hn::Set(kI32, query.digit(digit).sum)), sum));
    };
    const F32 value = hn::Add(hn::Mul(exact(0), hn::Set(kF32, 128)), exact(1));
    hn::StoreU(hn::Add(hn::LoadU(kF32, dots + r), apply_gains(run, query, value)), kF32, dots + r);
  }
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

void add_dots(const Run& run, std::span<const RunQuery* const> queries, const CodeRefs& codes,
              Strided<float> dots) {
  // A panel lacks the low bytes of wide levels.
  if (queries.size() < kMinPanelQueries || run.format().wide() ||
      codes.rows.size() < kPanelRows / 2) {
    for (size_t q = 0; q < queries.size(); ++q) add_dots(run, *queries[q], codes, dots[q]);
    return;
  }
  std::vector<ByteWeights> weights;
  for (const RunQuery* query : queries)
    weights.insert(weights.end(), {query->digit(0), query->digit(1)});
  const size_t depth = run.units() * kUnit;
  Buffer<uint8_t> panel(depth * kPanelRows);
  Buffer<int32_t> sums(weights.size() * kPanelRows);
  for (size_t first = 0; first < codes.rows.size(); first += kPanelRows) {
    const size_t rows = std::min(kPanelRows, codes.rows.size() - first);
    unpack_panel(run, {codes.rows.subspan(first, rows), codes.slices}, panel.data());
    multiply_panel(panel.data(), depth, weights.data(), weights.size(), sums.data());
    for (size_t q = 0; q < queries.size(); ++q) {
      ROTAQ_DISPATCH(add_panel_sums)
      (run, *queries[q], &sums[2 * q * kPanelRows], rows, dots[q] + first);
    }
  }
}

void unpack_panel(const Run& run, const CodeRefs& codes, uint8_t* panel) {
  ROTAQ_DISPATCH(unpack_panel)(run, codes, panel);
}

void unpack_levels(const Run& run, const CodeRefs& codes, size_t units, Strided<int16_t> levels) {
  ROTAQ_DISPATCH(unpack_levels)(run, codes, units, levels);
}

}  // namespace rotaq::detail
#endif
