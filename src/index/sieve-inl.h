// What the sieves' kernels share: the way into a block's signs, and the way out to candidates.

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
                       float margin, const Product& product) const {
    const size_t first = column * kFloats;
    const float* terms = layout_.terms(block.data) + first;
    const auto centres = [&](size_t t) ROTAQ_INLINE_LAMBDA {
      const uint16_t* numbers = layout_.centres(block.data) + first + 16 * t;
      return hn::PromoteTo(kI32, hn::Load(kNarrow<uint16_t>, numbers));
    };
    F32 bounds[4];
    if (page != kScattered) {
      const F32 entries = hn::Load(kF32, sieve.centres + page);
      unroll<4>([&](auto t) ROTAQ_INLINE_LAMBDA { bounds[t] = lookup_lanes(entries, centres(t)); });
    } else {
      unroll<4>([&](auto t) ROTAQ_INLINE_LAMBDA {
        bounds[t] = lookup_floats(sieve.centres, centres_, centres(t));
      });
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
    pass(block, passed & block.mask, stored, margin, *sieve.passed);
  }

  // The same for bounds on the products with the levels alone, given by levels(t).
  template <class Levels>
  HWY_INLINE void sift_signs(const BlockRef& block, size_t page, size_t column, const Sieve& sieve,
                             float margin, const Levels& levels) const {
    sift(block, page, column, sieve, margin, [&](auto t, size_t row) ROTAQ_INLINE_LAMBDA {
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
      candidate.estimate =
          bounds[row] - margin * static_cast<float>(1.0) * BlockLayout::scales(block.data, 0)[row];
      candidate.place = {block.first.segment, block.first.row + row};
    }
  }

  BlockLayout layout_;
  size_t centres_;
  bool affine_;
};

// Reads the blocks' signs, and asks memory for those of a later block meanwhile.
class SignReader {
 public:
  SignReader(const Snapshot& snapshot, std::span<const BlockRef> blocks)
      : blocks_(blocks), slices_at_(snapshot.layout().slices_at()) {
    const Format format = snapshot.codec().runs().front().format();
    from_path_ = format.trellis && format.width == 1;
  }

  // Turns to block b, of which `units` slices will be read.
  HWY_INLINE void open(size_t b, size_t units) {
    const uint8_t* later = blocks_[std::min(b + 1 + 6 / units, blocks_.size() - 1)].data;
    prefetch(later, slices_at_);
    slices_ = blocks_[b].data + slices_at_;
    upcoming_ = later + slices_at_;
  }

  // Byte i of v[j] becomes the signs 8j to 8j + 7 of this unit, for the column's row i. At one bit
  // the trellis stores its path alone, and the signs are the subsets' high bits.
  HWY_INLINE void read(size_t column, size_t unit, U8 (&v)[kUnitBytes]) const {
    const uint8_t* slice = slices_ + unit * kSliceStride + column * kVectorBytes;
    unroll<kUnitBytes>([&](auto i)
                           ROTAQ_INLINE_LAMBDA { v[i] = hn::Load(kU8, slice + i * kCacheLine); });
    if (from_path_) {
      unroll<kUnitBytes>([&](auto i) ROTAQ_INLINE_LAMBDA {
        const U8 earlier =
            unit > 0 ? hn::Load(kU8, slice + i * kCacheLine - kSliceStride) : hn::Zero(kU8);
        U8 low;
        subset_planes(v[i], earlier, v[i], low);
      });
    }
    interleave<4>(v);
  }

  // To be called with each j of each `read`, spread over the work.
  HWY_INLINE void fetch(size_t column, size_t unit, size_t j) const {
    if (j % kColumns != 0) return;
    hwy::Prefetch(upcoming_ + unit * kSliceStride +
                  (column * kUnitBytes + j) / kColumns * kCacheLine);
  }

 private:
  std::span<const BlockRef> blocks_;
  size_t slices_at_;
  bool from_path_;
  const uint8_t* slices_ = nullptr;
  const uint8_t* upcoming_ = nullptr;
};

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
