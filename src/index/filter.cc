#include "index/filter.h"

#include <bit>

#include "simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "index/filter.cc"
#include <hwy/foreach_target.h>

#include "simd/primitives-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

// Sets the bit of each row that holds `wanted`, in masks that are zero.
void mark_equal(const uint32_t* values, size_t count, uint32_t wanted, uint64_t* masks) {
  size_t row = 0;
  for (; row + kBlockRows <= count; row += kBlockRows) {
    uint64_t mask = 0;
    unroll<kBlockRows / kFloats>([&](auto v) ROTAQ_INLINE_LAMBDA {
      const auto equal = hn::Eq(hn::Load(kU32, values + row + v * kFloats), hn::Set(kU32, wanted));
      mask |= mask_bits(hn::RebindMask(kF32, equal)) << (v * kFloats);
    });
    masks[row / kBlockRows] = mask;
  }
  for (; row < count; ++row) {
    masks[row / kBlockRows] |= uint64_t{values[row] == wanted} << (row % kBlockRows);
  }
}

size_t count_bits(const std::vector<uint64_t>& masks) {
  size_t count = 0;
  for (const uint64_t mask : masks) count += hwy::PopCount(mask);
  return count;
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rotaq::detail {

Filter::Filter(const Snapshot& snapshot, const SearchOptions& options, std::string_view operation)
    : active_(options.label || type_of(options.allow) != KeyType::none) {
  if (!active_) {
    count_ = snapshot.size();
    return;
  }
  if (options.label)
    check_key_type(snapshot.label_type, type_of(*options.label), operation, "labels");
  for (const Segment& segment : snapshot.segments) {
    masks_.emplace_back(ceil_div(segment.rows, kBlockRows));
    if (!options.label || type_of(options.allow) != KeyType::none) continue;
    if (const uint32_t entry = segment.label_entry(view_of(*options.label))) {
      ROTAQ_DISPATCH(mark_equal)
      (segment.labels->read<uint32_t>(), segment.rows, entry, masks_.back().data());
    }
  }
  if (size_of(options.allow) > 0) {
    check_key_type(snapshot.id_type, type_of(options.allow), operation, "ids");
    snapshot.find_each(options.allow, [&](size_t /*i*/, Place place) {
      if (options.label &&
          snapshot.segments[place.segment].label(place.row) != view_of(*options.label))
        return;
      masks_[place.segment][place.row / kBlockRows] |= uint64_t{1} << (place.row % kBlockRows);
    });
  }
  for (const auto& masks : masks_) count_ += ROTAQ_DISPATCH(count_bits)(masks);
}

std::vector<Place> Filter::places(const Snapshot& snapshot) const {
  std::vector<Place> places;
  places.reserve(count_);
  for (uint32_t s = 0; s < masks_.size(); ++s) {
    for (size_t block = 0; block < masks_[s].size(); ++block) {
      for (uint64_t rows = masks_[s][block]; rows != 0; rows &= rows - 1) {
        const auto row = static_cast<uint32_t>(block * kBlockRows + std::countr_zero(rows));
        if (snapshot.segments[s].is_live(row)) places.push_back({s, row});
      }
    }
  }
  return places;
}

}  // namespace rotaq::detail
#endif
