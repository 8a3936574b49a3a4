// What the sieves' kernels share: where a block's signs lie, and the way out to candidates.

#if defined(ROTAQ_INDEX_SIEVE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROTAQ_INDEX_SIEVE_INL_H
#undef ROTAQ_INDEX_SIEVE_INL_H
#else
#define ROTAQ_INDEX_SIEVE_INL_H
#endif

#include <bit>

#include "codec/unpack-inl.h"
#include "index/sieve.h"

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

// A column is as many of a block's rows as a vector has bytes.
inline constexpr size_t kColumns = kBlockRows / kVectorBytes;

HWY_INLINE F32 on_line(float gain, I32 sums, float offset) {
  return hn::MulAdd(hn::ConvertTo(kF32, sums), hn::Set(kF32, gain), hn::Set(kF32, offset));
}

// What turns a row's products into its score.
class Factors {
 public:
  static constexpr size_t kScattered = ~size_t{0};

  explicit Factors(const Snapshot& snapshot)
      : layout_(snapshot.layout()),
        centres_(snapshot.centres->size()),
        affine_(snapshot.centres->affine()) {}

  // The start of one vector of the centres' table that serves all the block's rows, or kScattered.
  [[nodiscard]] HWY_INLINE size_t page_of(const BlockRef& block) const {
    const uint16_t* centres = layout_.centres(block.data);
    U16 differences = hn::Zero(kU16);
    for (size_t row = 0; row < kBlockRows; row += kWords) {
      differences =
          hn::Or(differences, hn::Xor(hn::Load(kU16, centres + row), hn::Set(kU16, centres[0])));
    }
    const U16 outside = hn::AndNot(hn::Set(kU16, kFloats - 1), differences);
    return hn::AllTrue(kU16, hn::Eq(outside, hn::Zero(kU16))) ? centres[0] / kFloats * kFloats
                                                              : kScattered;
  }

  // Adds the centres' terms to product(t, row) for each t below 4, where `row` is the first of the
  // rows in byte t of a column's 32-bit lanes (see BlockLayout::slot). Passes on those that reach
  // the threshold.
  template <class Product>
  HWY_INLINE void sift(const BlockRef& block, size_t page, size_t column, const Sieve& sieve,
                       const Product& product) const {
    const size_t first = column * kFloats;
    const float* terms = layout_.terms(block.data) + first;
    I32 centres[4];
    unroll<4>([&](auto t) ROTAQ_INLINE_LAMBDA {
      const uint16_t* numbers = layout_.centres(block.data) + first + 16 * t;
      centres[t] = hn::PromoteTo(kI32, hn::Load(kNarrow<uint16_t>, numbers));
    });
    F32 bounds[4];
    if (page != kScattered) {
      const F32 entries = hn::Load(kF32, sieve.centres + page);
      unroll<4>([&](auto t) ROTAQ_INLINE_LAMBDA { bounds[t] = lookup_lanes(entries, centres[t]); });
    } else {
      lookup_floats(sieve.centres, centres_, centres, bounds);
    }
    unroll<4>([&](auto t) ROTAQ_INLINE_LAMBDA {
      const F32 term = hn::Load(kF32, terms + 16 * t);
      bounds[t] = hn::Add(product(t, first + 16 * t),
                          affine_ ? hn::Add(term, bounds[t]) : hn::Mul(term, bounds[t]));
    });
    const F32 threshold = hn::Set(kF32, sieve.threshold);
    const F32 highest = hn::Max(hn::Max(bounds[0], bounds[1]), hn::Max(bounds[2], bounds[3]));
    if (hn::AllFalse(kF32, hn::Ge(highest, threshold))) [[likely]]
      return;

    HWY_ALIGN float stored[kBlockRows];
    uint64_t passed = 0;
    unroll<4>([&](auto t) ROTAQ_INLINE_LAMBDA {
      hn::Store(bounds[t], kF32, stored + first + 16 * t);
      passed |= mask_bits(hn::Ge(bounds[t], threshold)) << (first + 16 * t);
    });
    pass(block, passed & block.mask, stored, sieve.bound.margin, *sieve.passed);
  }

  // The same for bounds on the products with the levels alone, given by levels(t).
  template <class Levels>
  HWY_INLINE void sift_signs(const BlockRef& block, size_t page, size_t column, const Sieve& sieve,
                             const Levels& levels) const {
    sift(block, page, column, sieve, [&](auto t, size_t row) ROTAQ_INLINE_LAMBDA {
      return hn::Mul(hn::Load(kF32, BlockLayout::scales(block.data, 0) + row), levels(t));
    });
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

// A quarter is 16 of a block's rows, whose signs lie together in each slice.
inline constexpr size_t kQuarterBytes = 16 * kUnitBytes;

HWY_INLINE bool wants_quarter(const BlockRef& block, size_t t) {
  return (block.mask >> (16 * t) & 0xFFFF) != 0;
}

// The block to ask memory for while reading `units` slices of block b.
HWY_INLINE const BlockRef& block_to_fetch(std::span<const BlockRef> blocks, size_t b,
                                          size_t units) {
  return blocks[std::min(b + 1 + 8 / units, blocks.size() - 1)];
}

// At one bit the trellis stores its path alone, and the signs are the subsets' high bits.
HWY_INLINE bool stores_path(const Snapshot& snapshot) {
  const Format format = snapshot.codec().runs().front().format();
  return format.trellis && format.width == 1;
}

HWY_INLINE U8 signs_of_path(U8 path, U8 earlier) {
  U8 high;
  U8 low;
  subset_planes(path, earlier, high, low);
  return high;
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
