#include "index/router.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "simd/floats.h"
#include "simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "index/router.cc"
#include <hwy/foreach_target.h>

#include "simd/primitives-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

// Updates each row's nearest point with those of one panel, numbered from `first_point`. Of equally
// near points the first wins.
void keep_nearest(const int32_t* sums, const float* row_gains, size_t rows, const float* gains,
                  const float* half_squares, uint32_t first_point, Nearest* nearest) {
  constexpr size_t kVectors = kPanelRows / kFloats;
  for (size_t r = 0; r < rows; ++r, sums += kPanelRows) {
    F32 closeness[kVectors];
    F32 best = hn::Set(kF32, nearest[r].closeness);
    unroll<kVectors>([&](auto v) ROTAQ_INLINE_LAMBDA {
      const F32 gain = hn::Mul(hn::Load(kF32, gains + v * kFloats), hn::Set(kF32, row_gains[r]));
      closeness[v] = hn::Sub(hn::Mul(hn::ConvertTo(kF32, hn::Load(kI32, sums + v * kFloats)), gain),
                             hn::Load(kF32, half_squares + v * kFloats));
      best = hn::Max(best, closeness[v]);
    });
    if (hn::AllFalse(kF32, hn::Gt(best, hn::Set(kF32, nearest[r].closeness)))) continue;
    best = hn::MaxOfLanes(kF32, best);
    uint64_t lanes = 0;
    unroll<kVectors>([&](auto v) ROTAQ_INLINE_LAMBDA {
      lanes |= mask_bits(hn::Eq(closeness[v], best)) << (v * kFloats);
    });
    if (lanes != 0) nearest[r] = {first_point + std::countr_zero(lanes), hn::GetLane(best)};
  }
}

void scale_sums(const int32_t* sums, const float* row_gains, size_t rows, const float* gains,
                Strided<float> out) {
  for (size_t r = 0; r < rows; ++r, sums += kPanelRows) {
    for (size_t p = 0; p < kPanelRows; p += kFloats) {
      const F32 gain = hn::Mul(hn::Load(kF32, gains + p), hn::Set(kF32, row_gains[r]));
      hn::StoreU(hn::Mul(hn::ConvertTo(kF32, hn::Load(kI32, sums + p)), gain), kF32, out[r] + p);
    }
  }
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rotaq::detail {
namespace {

constexpr float kFar = std::numeric_limits<float>::max();

// Rounds gain * values - origin to bytes within +-limit. Returns what one of those stands for.
float round_difference(float gain, const float* values, std::span<const float> origin, size_t dims,
                       float limit, int8_t* out) {
  thread_local Buffer<float> buffer;
  float* difference = at_least(buffer, dims);
  combine(gain, values, origin.empty() ? 0 : -1, origin.empty() ? values : origin.data(), dims,
          difference);
  const float largest = max_magnitude(difference, dims);
  round_to_bytes(largest > 1e-33F ? limit / largest : 0, difference, dims, out);
  return largest / limit;
}

}  // namespace

void ByteRows::resize(size_t count, size_t dims) {
  dims_ = dims;
  values_.resize(count * round_up(dims, kCacheLine));
  weights_.resize(count);
  gains_.resize(count);
}

void ByteRows::set(size_t r, float gain, const float* values, std::span<const float> origin) {
  int8_t* row = &values_[r * round_up(dims_, kCacheLine)];
  gains_[r] = round_difference(gain, values, origin, dims_, kMaxWeight, row);
  std::fill(row + dims_, row + round_up(dims_, 4), 0);
  weights_[r] = {row, sum_bytes(row, dims_)};
}

ByteRows ByteRows::select(std::span<const uint32_t> rows) const {
  ByteRows selected;
  selected.dims_ = dims_;
  selected.weights_.resize(rows.size());
  selected.gains_.resize(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    selected.weights_[i] = weights_[rows[i]];
    selected.gains_[i] = gains_[rows[i]];
  }
  return selected;
}

void ByteRows::mean(std::span<const uint32_t> rows, float* out) const {
  constexpr size_t kAhead = 6;
  std::fill_n(out, dims_, 0.0F);
  for (size_t i = 0; i < rows.size(); ++i) {
    if (i + kAhead < rows.size()) prefetch(weights_[rows[i + kAhead]].values, dims_);
    const float gain = gains_[rows[i]] / static_cast<float>(rows.size());
    combine(1, out, gain, weights_[rows[i]].values, dims_, out);
  }
}

Router::Router(size_t count, size_t dims)
    : count_(count),
      dims_(dims),
      panels_(round_up(count, kPanelRows) * depth(), 128),
      gains_(round_up(count, kPanelRows), 0.0F),
      half_squares_(gains_.size(), kFar) {}

Router::Router(Strided<const float> points, size_t count, size_t dims,
               std::span<const float> origin)
    : Router(count, dims) {
  std::vector<int8_t> bytes(depth());
  for (size_t p = 0; p < count; ++p) {
    gains_[p] = round_difference(1, points[p], origin, dims, 127, bytes.data());
    uint8_t* to = &panels_[offset(p, 0)];
    int32_t square = 0;
    for (size_t i = 0; i < depth(); i += 4) {
      store_unaligned(to + panel_offset(0, i), load_unaligned<uint32_t>(&bytes[i]) ^ 0x80808080U);
      for (size_t j = i; j < i + 4; ++j) square += bytes[j] * bytes[j];
    }
    half_squares_[p] = gains_[p] * gains_[p] * static_cast<float>(square) / 2;
  }
}

Router Router::select(std::span<const uint32_t> points) const {
  Router selected(points.size(), dims_);
  for (size_t p = 0; p < points.size(); ++p) {
    selected.gains_[p] = gains_[points[p]];
    selected.half_squares_[p] = half_squares_[points[p]];
    const uint8_t* from = &panels_[offset(points[p], 0)];
    uint8_t* to = &selected.panels_[offset(p, 0)];
    for (size_t at = 0, end = panel_offset(0, depth()); at < end; at += panel_offset(0, 4)) {
      store_unaligned(to + at, load_unaligned<uint32_t>(from + at));
    }
  }
  return selected;
}

void Router::write(ByteWriter& writer) const {
  writer.put_array(panels_);
  writer.put_array(gains_);
  writer.put_array(half_squares_);
}

Router Router::read(ByteReader& reader, size_t count, size_t dims) {
  Router router;
  router.count_ = count;
  router.dims_ = dims;
  router.panels_ = reader.get_array<Buffer<uint8_t>>();
  router.gains_ = reader.get_array<Buffer<float>>();
  router.half_squares_ = reader.get_array<Buffer<float>>();
  const size_t padded = round_up(count, kPanelRows);
  reader.expect(router.panels_.size() == padded * router.depth() &&
                    router.gains_.size() == padded && router.half_squares_.size() == padded,
                "the size of its partitions' table");
  reader.expect(std::isfinite(norm(router.gains_.data(), padded)) &&
                    std::isfinite(norm(router.half_squares_.data(), padded)),
                "a partition's position");
  return router;
}

size_t Router::bytes() const { return panels_.size() + 2 * gains_.size() * sizeof(float); }

// Calls use(sums, r, step, point) for the rows from first + r, and the panel from `point`.
template <class Use>
void Router::for_sums(const ByteRows& rows, size_t first, size_t count, const Use& use) const {
  constexpr size_t kStep = 48;
  alignas(kCacheLine) int32_t sums[kStep * kPanelRows];
  for (size_t point = 0; point < count_; point += kPanelRows) {
    for (size_t r = 0; r < count; r += kStep) {
      const size_t step = std::min(kStep, count - r);
      multiply_panel(&panels_[point * depth()], depth(), rows.weights() + first + r, step, sums);
      use(sums, r, step, point);
    }
  }
}

void Router::nearest(const ByteRows& rows, size_t first, size_t count, Nearest* out) const {
  std::fill_n(out, count, Nearest{0, -kFar / 2});
  for_sums(rows, first, count, [&](const int32_t* sums, size_t r, size_t step, size_t point) {
    ROTAQ_DISPATCH(keep_nearest)
    (sums, rows.gains() + first + r, step, &gains_[point], &half_squares_[point],
     static_cast<uint32_t>(point), out + r);
  });
}

void Router::products(const ByteRows& rows, Strided<float> out) const {
  for_sums(rows, 0, rows.size(), [&](const int32_t* sums, size_t r, size_t step, size_t point) {
    ROTAQ_DISPATCH(scale_sums)
    (sums, rows.gains() + r, step, &gains_[point], out.rows_from(r).columns_from(point));
  });
}

}  // namespace rotaq::detail
#endif
