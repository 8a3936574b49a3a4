#include "index/sieve.h"

#include <algorithm>
#include <array>

#include "index/picks.h"
#include "simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "index/sieve_counts.cc"
#include <hwy/foreach_target.h>

#include "index/sieve-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

// Reads the blocks' signs, and asks memory for those of a later block meanwhile.
class SignReader {
 public:
  SignReader(const Snapshot& snapshot, std::span<const BlockRef> blocks)
      : blocks_(blocks),
        slices_at_(snapshot.layout().slices_at()),
        from_path_(stores_path(snapshot)) {}

  // Turns to block b, of which `units` slices will be read.
  HWY_INLINE void open(size_t b, size_t units) {
    const BlockRef& later = block_to_fetch(blocks_, b, units);
    prefetch(later.data, slices_at_);
    find_quarters(blocks_[b], quarters_);
    find_quarters(later, upcoming_);
  }

  // Byte i of v[j] becomes the signs 8j to 8j + 7 of this unit, for the column's row i.
  HWY_INLINE void read(size_t column, size_t unit, U8 (&v)[kUnitBytes]) const {
    const size_t at = unit * kSliceStride + column * kVectorBytes;
    const auto line = [&](size_t i) { return quarters_[i % 4] + at + i / 4 * kCacheLine; };
    unroll<kUnitBytes>([&](auto i) ROTAQ_INLINE_LAMBDA { v[i] = hn::Load(kU8, line(i)); });
    if (from_path_) {
      unroll<kUnitBytes>([&](auto i) ROTAQ_INLINE_LAMBDA {
        const U8 earlier = unit > 0 ? hn::Load(kU8, line(i) - kSliceStride) : hn::Zero(kU8);
        v[i] = signs_of_path(v[i], earlier);
      });
    }
    interleave<4>(v);
  }

  // To be called with each j of each `read`, spread over the work.
  HWY_INLINE void fetch(size_t column, size_t unit, size_t j) const {
    if (j % kColumns != 0) return;
    const size_t line = j / kColumns;
    constexpr size_t kLines = 4 / kColumns;  // Of a quarter, for each column.
    prefetch(upcoming_[line / kLines] + unit * kSliceStride +
             (column * kLines + line % kLines) * kCacheLine);
  }

 private:
  // Where each 16 rows start in the first slice. Those with no row in the mask get the place of
  // others, which spares their memory.
  HWY_INLINE void find_quarters(const BlockRef& block, const uint8_t* (&quarters)[4]) const {
    const size_t any = std::countr_zero(block.mask) / 16;
    unroll<4>([&](auto t) ROTAQ_INLINE_LAMBDA {
      quarters[t] = block.data + slices_at_ + (wants_quarter(block, t) ? t : any) * kQuarterBytes;
    });
  }

  std::span<const BlockRef> blocks_;
  size_t slices_at_;
  bool from_path_;
  const uint8_t* quarters_[4] = {};
  const uint8_t* upcoming_[4] = {};
};

// A tile is eight blocks, turned so that a cache line holds one coordinate's sign for all 512 rows:
// bit b of byte i is for block b. A count is kept in bit planes of the same shape, and adding a
// pick to 512 counts takes about one full adder.
constexpr size_t kCountBits = 10;
static_assert(Picks::kMaxGroups * Picks::kGroup < 1 << kCountBits && Picks::kGroup == 32);

HWY_INLINE U8 load_pick(const uint8_t* tile, uint16_t pick) {
  return hn::Load(kU8, tile + pick * (kCacheLine / Picks::kSpacing));
}

// Counts 2^kBits - 1 picks with a tree of adders, which has no long chain of dependences.
template <size_t kBits>
ROTAQ_INLINE void count_picks(const uint8_t* tile, const uint16_t* picks, U8* planes) {
  constexpr size_t kHalf = (size_t{1} << (kBits - 1)) - 1;
  U8 other[kBits];
  if constexpr (kBits > 1) {
    count_picks<kBits - 1>(tile, picks, planes);
    count_picks<kBits - 1>(tile, picks + kHalf, other);
  }
  U8 carry = load_pick(tile, picks[2 * kHalf]);
  unroll<kBits - 1>([&](auto p) ROTAQ_INLINE_LAMBDA { add_bits(planes[p], other[p], carry); });
  planes[kBits - 1] = carry;
}

// For each of a column's rows, how many picks agree with its signs.
HWY_INLINE void count_agreements(const uint8_t* tile, const uint16_t* picks, size_t groups,
                                 U8 (&planes)[kCountBits]) {
  U8 total[kCountBits];
  unroll<kCountBits>([&](auto p) ROTAQ_INLINE_LAMBDA { total[p] = hn::Zero(kU8); });
  for (const uint16_t* end = picks + groups * Picks::kGroup; picks < end; picks += Picks::kGroup) {
    U8 plus[5];
    U8 minus[4];
    count_picks<4>(tile, picks, plus);
    count_picks<4>(tile, picks + 16, minus);
    // Of 15 negative picks, 15 less the count agree, and that is the count's complement.
    plus[4] = load_pick(tile, picks[15]);
    unroll<4>([&](auto p) ROTAQ_INLINE_LAMBDA { add_bits(plus[p], hn::Not(minus[p]), plus[4]); });
    U8 carry = hn::Not(load_pick(tile, picks[31]));
    unroll<5>([&](auto p) ROTAQ_INLINE_LAMBDA { add_bits(total[p], plus[p], carry); });
    unroll<kCountBits, 5>([&](auto p) ROTAQ_INLINE_LAMBDA {
      total[p] = hn::Xor(total[p], carry);
      carry = hn::AndNot(total[p], carry);
    });
  }
  unroll<kCountBits>([&](auto p) ROTAQ_INLINE_LAMBDA { planes[p] = total[p]; });
}

// Before, `lines` are eight blocks' bytes of eight signs. After, they are those eight coordinates.
HWY_INLINE void turn_lines(uint8_t* lines) {
  U8 v[kTileBlocks];
  unroll<kTileBlocks>([&](auto b)
                          ROTAQ_INLINE_LAMBDA { v[b] = hn::Load(kU8, lines + b * kCacheLine); });
  transpose_bits(v);
  unroll<kTileBlocks>([&](auto t)
                          ROTAQ_INLINE_LAMBDA { hn::Store(v[t], kU8, lines + t * kCacheLine); });
}

HWY_NOINLINE void sift_tile(const Factors& factors, std::span<const BlockRef> blocks,
                            const size_t* pages, const uint8_t* tile, const Sieve& sieve) {
  for (size_t column = 0; column < kColumns; ++column) {
    U8 planes[kCountBits];
    count_agreements(tile + column * kVectorBytes, static_cast<const uint16_t*>(sieve.query),
                     sieve.depth, planes);
    U8 counts[kTileBlocks];
    const U8* highest = planes + count_shift(sieve.depth);
    unroll<8>([&](auto p) ROTAQ_INLINE_LAMBDA { counts[p] = highest[p]; });
    transpose_bits(counts);
    const Bound bound = sieve.bound;
    for (size_t b = 0; b < blocks.size(); ++b) {
      factors.sift_signs(blocks[b], pages[b], column, sieve, [&](auto t) ROTAQ_INLINE_LAMBDA {
        const auto low = hn::ShiftRight<8 * t>(hn::BitCast(kU32, counts[b]));
        const I32 count = hn::BitCast(kI32, t == 3 ? low : hn::And(low, hn::Set(kU32, 255)));
        return hn::Max(on_line(bound.gain, count, bound.offset),
                       on_line(bound.steep_gain, count, bound.steep_offset));
      });
    }
  }
}

void sift_by_counts(const Snapshot& snapshot, std::span<const BlockRef> blocks, size_t count,
                    std::span<const Sieve> sieves, Buffer<uint8_t>& scratch) {
  const Factors factors(snapshot);
  const size_t units = counted_slices(snapshot.layout());
  constexpr size_t kEightLines = kTileBlocks * kCacheLine;
  uint8_t* tile = at_least(scratch, units * kUnit * kCacheLine);
  std::array<size_t, kTileBlocks> pages{};
  SignReader reader(snapshot, blocks);

  for (size_t first = 0; first < count; first += kTileBlocks) {
    const size_t size = std::min(kTileBlocks, count - first);
    for (size_t b = 0; b < size; ++b) {
      reader.open(first + b, units);
      for (size_t i = 0; i < units * kColumns; ++i) {
        const size_t unit = i / kColumns;
        const size_t column = i % kColumns;
        U8 signs[kUnitBytes];
        reader.read(column, unit, signs);
        uint8_t* lines = tile + unit * kUnit * kCacheLine + b * kCacheLine + column * kVectorBytes;
        unroll<kUnitBytes>([&](auto j) ROTAQ_INLINE_LAMBDA {
          reader.fetch(column, unit, j);
          hn::Store(signs[j], kU8, lines + j * kEightLines);
        });
      }
      pages[b] = factors.page_of(blocks[first + b]);
    }
    for (size_t j = 0; j < units * kUnitBytes; ++j) {
      for (size_t c = 0; c < kColumns; ++c) turn_lines(tile + j * kEightLines + c * kVectorBytes);
    }
    for (size_t s = 0; s < sieves.size(); ++s) {
      if (s + 1 < sieves.size()) {
        const Sieve& next = sieves[s + 1];
        hwy::Prefetch(static_cast<const uint16_t*>(next.query));
        hwy::Prefetch(static_cast<const uint16_t*>(next.query) + Picks::kGroup);
        if (pages[0] != Factors::kScattered) hwy::Prefetch(next.centres + pages[0]);
      }
      sift_tile(factors, blocks.subspan(first, size), pages.data(), tile, sieves[s]);
    }
  }
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rotaq::detail {

void sift_by_counts(const Snapshot& snapshot, std::span<const BlockRef> blocks, size_t count,
                    std::span<const Sieve> sieves, Buffer<uint8_t>& scratch) {
  ROTAQ_DISPATCH(sift_by_counts)(snapshot, blocks, count, sieves, scratch);
}

}  // namespace rotaq::detail
#endif
