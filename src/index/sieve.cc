#include "index/sieve.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "index/sieve.cc"
#include <hwy/foreach_target.h>

#include "codec/unpack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

// A column is as many of a block's rows as a vector has bytes.
constexpr size_t kColumns = kBlockRows / kVectorBytes;
constexpr size_t kColumnUnitBytes = kUnitBytes * kVectorBytes;
// A tile of two columns and four queries shares each load among as many look-ups as the registers
// allow.
constexpr size_t kTileColumns = 2;
constexpr size_t kTileQueries = 4;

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

// What turns a row's products into its score.
class Factors {
 public:
  explicit Factors(const Snapshot& snapshot)
      : layout_(snapshot.layout()),
        centres_(snapshot.centres->size()),
        affine_(snapshot.centres->affine()) {}

  // Adds the centres' terms to product(row), for the rows from row_of(v) for each v below kCount,
  // and passes on those that reach the threshold.
  template <size_t kCount, class RowOf, class Product>
  HWY_INLINE void sift(const BlockRef& block, const Sieve& sieve, float margin, const RowOf& row_of,
                       const Product& product) const {
    const float* terms = layout_.terms(block.data);
    const uint16_t* centres = layout_.centres(block.data);
    HWY_ALIGN float bounds[kBlockRows];
    uint64_t passed = 0;
    unroll<kCount>([&](auto v) ROTAQ_INLINE_LAMBDA {
      const size_t row = row_of(v);
      const F32 entry = lookup_floats(
          sieve.centres, centres_, hn::PromoteTo(kI32, hn::Load(kNarrow<uint16_t>, centres + row)));
      const F32 term = hn::Load(kF32, terms + row);
      const F32 bound = hn::Add(product(v), affine_ ? hn::Add(term, entry) : hn::Mul(term, entry));
      hn::Store(bound, kF32, bounds + row);
      passed |= mask_bits(hn::Ge(bound, hn::Set(kF32, sieve.threshold))) << row;
    });
    if ((passed & block.mask) != 0) pass(block, passed & block.mask, bounds, margin, *sieve.passed);
  }

 private:
  static HWY_NOINLINE void pass(const BlockRef& block, uint64_t rows, const float* bounds,
                                float margin, std::vector<Candidate>& passed) {
    for (; rows != 0; rows &= rows - 1) {
      const auto row = static_cast<uint32_t>(std::countr_zero(rows));
      Candidate& candidate = passed.emplace_back();
      candidate.bound = bounds[row];
      candidate.estimate = bounds[row] - margin * BlockLayout::scales(block.data, 0)[row];
      candidate.place = {block.first.segment, block.first.row + row};
    }
  }

  BlockLayout layout_;
  size_t centres_;
  bool affine_;
};

// Transposes a column's slices, so that byte i of vector j holds eight signs of the column's row i.
// At one bit the trellis stores its path alone, and the signs are the subsets' high bits.
template <bool kFromPath>
void transpose_column(const uint8_t* slices, const uint8_t* upcoming, size_t units, uint8_t* out) {
  for (size_t unit = 0; unit < units; ++unit, out += kColumnUnitBytes) {
    U8 v[kUnitBytes];
    unroll<kUnitBytes>([&](auto i) ROTAQ_INLINE_LAMBDA {
      const size_t at = unit * kSliceStride + i * kCacheLine;
      if (upcoming != nullptr) hwy::Prefetch(upcoming + at);
      v[i] = hn::Load(kU8, slices + at);
      if constexpr (kFromPath) {
        U8 low;
        subset_planes(v[i], unit > 0 ? hn::Load(kU8, slices + at - kSliceStride) : hn::Zero(kU8),
                      v[i], low);
      }
    });
    interleave<4>(v);
    unroll<kUnitBytes>([&](auto j)
                           ROTAQ_INLINE_LAMBDA { hn::Store(v[j], kU8, out + j * kVectorBytes); });
  }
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
  [[nodiscard]] ROTAQ_INLINE F32 quarter(size_t t) const {
    const auto pairs = hn::BitCast(kU32, t % 2 == 1 ? odd : hn::Sub(words, hn::ShiftLeft<8>(odd)));
    const auto sums = t < 2 ? hn::And(pairs, hn::Set(kU32, 0xFFFF)) : hn::ShiftRight<16>(pairs);
    return hn::ConvertTo(kF32, hn::BitCast(kI32, sums));
  }

  U16 words;
  U16 odd;
};

// Runs kQueries sieves over the transposed columns of some blocks.
template <size_t kQueries>
HWY_NOINLINE void sift_columns(const Factors& factors, const BlockRef* blocks, size_t columns,
                               Strided<const uint8_t> transposed, const Sieve* sieves) {
  const size_t units = sieves[0].units;
  const U8 nibble = hn::Set(kU8, 15);
  for (size_t first = 0; first < columns; first += kTileColumns) {
    WideSums sums[kQueries][kTileColumns];
    const uint8_t* signs[kTileColumns] = {transposed[first],
                                          transposed[std::min(first + 1, columns - 1)]};
    for (size_t byte = 0; byte < units * kUnitBytes; byte += 4) {
      U8 narrow[kQueries][kTileColumns];
      unroll<8>([&](auto half) ROTAQ_INLINE_LAMBDA {
        U8 index[kTileColumns];
        unroll<kTileColumns>([&](auto c) ROTAQ_INLINE_LAMBDA {
          const U8 both = hn::Load(kU8, signs[c] + (byte + half / 2) * kVectorBytes);
          index[c] = hn::And(shift_dirty < half % 2 == 0 ? 0 : -4 > (both), nibble);
        });
        unroll<kQueries>([&](auto q) ROTAQ_INLINE_LAMBDA {
          const U8 table = hn::LoadDup128(kU8, sieves[q].tables + (2 * byte + half) * 16);
          unroll<kTileColumns>([&](auto c) ROTAQ_INLINE_LAMBDA {
            const U8 entries = look_up_nibbles(table, index[c]);
            narrow[q][c] = in_register(half == 0 ? entries : hn::Add(narrow[q][c], entries));
          });
        });
      });
      unroll<kQueries * kTileColumns>([&](auto s) ROTAQ_INLINE_LAMBDA {
        sums[s / kTileColumns][s % kTileColumns].add(narrow[s / kTileColumns][s % kTileColumns]);
      });
    }

    for (size_t q = 0; q < kQueries; ++q) {
      const Bound& bound = sieves[q].bounds[units - 1];
      for (size_t c = 0; c < kTileColumns && first + c < columns; ++c) {
        const BlockRef& block = blocks[(first + c) / kColumns];
        // See BlockLayout::slot.
        const auto row_of = [&](size_t t) { return 16 * t + (first + c) % kColumns * kFloats; };
        factors.sift<4>(block, sieves[q], bound.margin, row_of, [&](size_t t) ROTAQ_INLINE_LAMBDA {
          return hn::Mul(hn::Load(kF32, BlockLayout::scales(block.data, 0) + row_of(t)),
                         hn::MulAdd(sums[q][c].quarter(t), hn::Set(kF32, bound.gain),
                                    hn::Set(kF32, bound.offset)));
        });
      }
    }
  }
}

void sift_signs(const Snapshot& snapshot, std::span<const BlockRef> blocks, size_t count,
                std::span<const Sieve> sieves, Buffer<uint8_t>& scratch) {
  const Factors factors(snapshot);
  const Format format = snapshot.codec().runs().front().format();
  const auto transpose =
      format.trellis && format.width == 1 ? transpose_column<true> : transpose_column<false>;
  const size_t slices_at = snapshot.layout().slices_at();
  const size_t units = sieves.front().units;
  // Few queries keep the columns in the first cache, and many keep their tables there.
  const size_t step = sieves.size() <= kTileQueries ? 2 : count;
  const size_t ahead = 1 + 6 / units;
  const size_t stride = units * kColumnUnitBytes;
  const Strided<uint8_t> transposed{at_least(scratch, step * kColumns * stride), stride};

  for (size_t first = 0; first < count; first += step) {
    const size_t columns = std::min(step, count - first) * kColumns;
    for (size_t c = 0; c < columns; ++c) {
      const size_t b = first + c / kColumns;
      const bool fetch = c % kColumns == 0 && b + ahead < blocks.size();
      if (fetch) prefetch(blocks[b + ahead].data, slices_at);
      transpose(blocks[b].data + slices_at + c % kColumns * kVectorBytes,
                fetch ? blocks[b + ahead].data + slices_at : nullptr, units, transposed[c]);
    }
    size_t q = 0;
    for (; q + kTileQueries <= sieves.size(); q += kTileQueries) {
      sift_columns<kTileQueries>(factors, &blocks[first], columns, transposed, &sieves[q]);
    }
    for (; q < sieves.size(); ++q) {
      sift_columns<1>(factors, &blocks[first], columns, transposed, &sieves[q]);
    }
  }
}

void sift_sums(const Snapshot& snapshot, const BlockRef& block, const int32_t* sums,
               std::span<const Sieve> sieves) {
  const Factors factors(snapshot);
  const std::span<const Run> runs = snapshot.codec().runs();
  for (size_t s = 0; s < sieves.size(); ++s) {
    factors.sift<kBlockRows / kFloats>(
        block, sieves[s], 0, [](size_t v) { return v * kFloats; },
        [&](size_t v) ROTAQ_INLINE_LAMBDA {
          F32 product = hn::Zero(kF32);
          for (size_t r = 0; r < runs.size(); ++r) {
            const Bound& bound = sieves[s].bounds[r];
            const I32 sum =
                hn::Load(kI32, sums + (r * sieves.size() + s) * kBlockRows + v * kFloats);
            product = hn::MulAdd(
                hn::Load(kF32, BlockLayout::scales(block.data, runs[r].scale) + v * kFloats),
                hn::MulAdd(hn::ConvertTo(kF32, sum), hn::Set(kF32, bound.gain),
                           hn::Set(kF32, bound.offset)),
                product);
          }
          return product;
        });
  }
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rotaq::detail {

float fill_sign_tables(const float* query, size_t units, uint8_t* tables) {
  return ROTAQ_DISPATCH(fill_sign_tables)(query, units, tables);
}

void sift_signs(const Snapshot& snapshot, std::span<const BlockRef> blocks, size_t count,
                std::span<const Sieve> sieves, Buffer<uint8_t>& scratch) {
  ROTAQ_DISPATCH(sift_signs)(snapshot, blocks, count, sieves, scratch);
}

void sift_sums(const Snapshot& snapshot, const BlockRef& block, const int32_t* sums,
               std::span<const Sieve> sieves) {
  ROTAQ_DISPATCH(sift_sums)(snapshot, block, sums, sieves);
}

}  // namespace rotaq::detail
#endif
