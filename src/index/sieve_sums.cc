#include "index/sieve.h"

#include "simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "index/sieve_sums.cc"
#include <hwy/foreach_target.h>

#include "index/sieve-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

void sift_sums(const Snapshot& snapshot, const BlockRef& block, const int32_t* sums,
               std::span<const Sieve> sieves) {
  const Factors factors(snapshot);
  const size_t page = factors.page_of(block);
  const std::span<const Run> runs = snapshot.codec().runs();
  for (size_t s = 0; s < sieves.size(); ++s) {
    const auto product = [&](auto /*t*/, size_t row) ROTAQ_INLINE_LAMBDA {
      F32 total = hn::Zero(kF32);
      for (size_t r = 0; r < runs.size(); ++r) {
        const Bound& bound = static_cast<const Bound*>(sieves[s].query)[r];
        const I32 sum = hn::Load(kI32, sums + (r * sieves.size() + s) * kBlockRows + row);
        total = hn::MulAdd(hn::Load(kF32, BlockLayout::scales(block.data, runs[r].scale) + row),
                           on_line(bound.gain, sum, bound.offset), total);
      }
      return total;
    };
    for (size_t c = 0; c < kColumns; ++c) factors.sift(block, page, c, sieves[s], product);
  }
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rotaq::detail {

void sift_sums(const Snapshot& snapshot, const BlockRef& block, const int32_t* sums,
               std::span<const Sieve> sieves) {
  ROTAQ_DISPATCH(sift_sums)(snapshot, block, sums, sieves);
}

}  // namespace rotaq::detail
#endif
