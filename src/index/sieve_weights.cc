#include "index/sieve.h"

#include <algorithm>

#include "simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "index/sieve_weights.cc"
#include <hwy/foreach_target.h>

#include "index/sieve-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

WeightTotals round_to_weights(const float* query, float step, SliceWeights& weights) {
  F32 along = hn::Zero(kF32);
  int sum = 0;
  int squares = 0;
  for (size_t half = 0; half < 2; ++half) {
    uint64_t negative = 0;
    uint64_t reach[3] = {};
    for (size_t i = 0; i < 64; i += kFloats) {
      const F32 values = hn::LoadU(kF32, query + 64 * half + i);
      negative |= mask_bits(hn::Lt(values, hn::Zero(kF32))) << i;
      unroll<3>([&](auto level) ROTAQ_INLINE_LAMBDA {
        const auto reaches = hn::Gt(hn::Abs(values), hn::Set(kF32, (level + 0.5F) * step));
        along = hn::Add(along, hn::IfThenElseZero(reaches, hn::Abs(values)));
        reach[level] |= mask_bits(reaches) << i;
      });
    }
    for (int level = 0; level < 3; ++level) {
      sum += std::popcount(reach[level]);
      squares += (2 * level + 1) * std::popcount(reach[level]);
    }
    weights.negative[half] = negative;
    weights.ones[half] = reach[0] ^ reach[1] ^ reach[2];
    weights.twos[half] = reach[1];
  }
  return {hn::GetLane(hn::SumOfLanes(kF32, along)), sum, squares};
}

// Lane 4b + i of the result is the sum of the halves of block b of halves[i].
HWY_INLINE I32 sum_halves(const Vec<uint64_t> (&halves)[4]) {
  const auto first = hn::Or(halves[0], hn::ShiftLeft<32>(halves[1]));
  const auto second = hn::Or(halves[2], hn::ShiftLeft<32>(halves[3]));
  return hn::Add(hn::BitCast(kI32, hn::InterleaveLower(kU64, first, second)),
                 hn::BitCast(kI32, hn::InterleaveUpper(kU64, first, second)));
}

// The weights of the signs that agree with the query, for one column of the quarter whose first
// slice starts at `signs`. Meanwhile it asks for as many bytes from `upcoming` on.
template <bool kFromPath>
HWY_INLINE I32 weigh_agreements(const uint8_t* signs, const uint8_t* upcoming, const Sieve& sieve) {
  const auto* weights = static_cast<const SliceWeights*>(sieve.query);
  const auto spread = [](const uint64_t* bits) ROTAQ_INLINE_LAMBDA {
    return hn::LoadDup128(kU8, reinterpret_cast<const uint8_t*>(bits));
  };
  Vec<uint64_t> sums[4];
  U8 earlier[4];
  unroll<4>([&](auto i) ROTAQ_INLINE_LAMBDA {
    sums[i] = hn::Zero(kU64);
    earlier[i] = hn::Zero(kU8);
  });
  for (size_t unit = 0; unit < sieve.depth;) {
    BitTally tallies[4];
    for (const size_t end = std::min<size_t>(sieve.depth, unit + BitTally::kMaxAdds); unit < end;
         ++unit) {
      const U8 negative = spread(weights[unit].negative);
      const U8 ones = spread(weights[unit].ones);
      const U8 twos = spread(weights[unit].twos);
      unroll<4>([&](auto i) ROTAQ_INLINE_LAMBDA {
        if constexpr (i < 4 / kColumns) prefetch(upcoming + unit * kSliceStride + i * kCacheLine);
        U8 bits = hn::Load(kU8, signs + unit * kSliceStride + i * kCacheLine);
        if constexpr (kFromPath) bits = signs_of_path(bits, std::exchange(earlier[i], bits));
        tallies[i].add(bits, negative, ones, twos);
      });
    }
    unroll<4>([&](auto i) ROTAQ_INLINE_LAMBDA {
      sums[i] = hn::Add(sums[i], hn::SumsOf8(tallies[i].total()));
    });
  }
  return sum_halves(sums);
}

template <bool kFromPath>
void sift_weighing(const Snapshot& snapshot, std::span<const BlockRef> blocks, size_t count,
                   std::span<const Sieve> sieves) {
  const Factors factors(snapshot);
  const size_t slices_at = snapshot.layout().slices_at();
  for (size_t b = 0; b < count; ++b) {
    const BlockRef& block = blocks[b];
    const BlockRef& later = block_to_fetch(blocks, b, sieves.front().depth);
    prefetch(later.data, slices_at);
    const size_t page = factors.page_of(block);
    for (const Sieve& sieve : sieves) {
      for (size_t column = 0; column < kColumns; ++column) {
        I32 sums[4];
        for (size_t t = 0; t < 4; ++t) {
          const uint8_t* signs = block.data + slices_at + t * kQuarterBytes;
          const uint8_t* upcoming = (wants_quarter(later, t) ? later : block).data + slices_at +
                                    t * kQuarterBytes + column * kQuarterBytes / kColumns;
          sums[t] = hn::Zero(kI32);
          if (wants_quarter(block, t)) {
            sums[t] = weigh_agreements<kFromPath>(signs + column * kVectorBytes, upcoming, sieve);
          } else if (wants_quarter(later, t)) {
            for (size_t unit = 0; unit < sieve.depth; ++unit) {
              prefetch(upcoming + unit * kSliceStride, kQuarterBytes / kColumns);
            }
          }
        }
        factors.sift_signs(block, page, column, sieve, [&](size_t t) ROTAQ_INLINE_LAMBDA {
          return on_line(sieve.bound.gain, sums[t], sieve.bound.offset);
        });
      }
    }
  }
}

void sift_by_weights(const Snapshot& snapshot, std::span<const BlockRef> blocks, size_t count,
                     std::span<const Sieve> sieves) {
  (stores_path(snapshot) ? sift_weighing<true> : sift_weighing<false>)(snapshot, blocks, count,
                                                                       sieves);
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rotaq::detail {

WeightTotals round_to_weights(const float* query, float step, SliceWeights& weights) {
  return ROTAQ_DISPATCH(round_to_weights)(query, step, weights);
}

void sift_by_weights(const Snapshot& snapshot, std::span<const BlockRef> blocks, size_t count,
                     std::span<const Sieve> sieves) {
  ROTAQ_DISPATCH(sift_by_weights)(snapshot, blocks, count, sieves);
}

}  // namespace rotaq::detail
#endif
