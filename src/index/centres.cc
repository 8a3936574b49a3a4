#include "index/centres.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/check.h"
#include "codec/intake.h"
#include "simd/floats.h"

namespace rotaq::detail {

Centres::Centres(size_t dims, Metric metric)
    : dims_(dims), metric_(metric), anchor_(dims), gains_{0}, unit_gains_{0} {}

void Centres::write(ByteWriter& writer) const {
  writer.put_array(anchor_);
  writer.put_array(std::span(gains_).subspan(1));
  writer.put_array(values_);
}

Centres Centres::read(ByteReader& reader, size_t dims, Metric metric) {
  Centres centres(dims, metric);
  centres.anchor_ = reader.get_array<std::vector<float>>();
  const auto gains = reader.get_array<std::vector<float>>();
  const auto values = reader.get_array<Buffer<int16_t>>();
  reader.expect(centres.anchor_.size() == dims && gains.size() < kMaxCentres &&
                    values.size() == gains.size() * dims,
                "the size of its centres");
  reader.expect(norm(centres.anchor_.data(), dims) <= 100 * kMaxNorm, "its anchor");
  for (size_t c = 0; c < gains.size(); ++c) {
    reader.expect(gains[c] >= 0 && gains[c] <= kMaxNorm / 100, "a centre's scale");
    centres.set(c + 1, &values[c * dims], gains[c]);
  }
  centres.rebuild_router();
  return centres;
}

size_t Centres::bytes() const {
  return values_.size() * sizeof(int16_t) + (dims_ + 2 * size()) * sizeof(float) + router_.bytes();
}

// A few hundred rotated coordinates tell a near centre from a far one, at a fraction of the cost.
size_t Centres::route_dims() const { return std::min<size_t>(dims_, 384); }

void Centres::set(size_t centre, const int16_t* values, float gain) {
  if (centre == size()) {
    values_.resize(centre * dims_);
    gains_.emplace_back();
    unit_gains_.emplace_back();
  }
  std::copy_n(values, dims_, &values_[(centre - 1) * dims_]);
  int64_t square = 0;
  for (size_t i = 0; i < dims_; ++i) square += int64_t{values[i]} * values[i];
  gains_[centre] = gain;
  unit_gains_[centre] = unit_gain(std::sqrt(static_cast<double>(square)));
}

void Centres::add(Strided<const float> points, size_t count, std::span<const uint16_t> unused) {
  values_.reserve(values_.size() + (count - std::min(count, unused.size())) * dims_);
  std::vector<int16_t> rounded(dims_);
  for (size_t p = 0; p < count; ++p) {
    const float largest = max_magnitude(points[p], dims_);
    const float gain = largest > 1e-32F ? 32767 / largest : 0;
    for (size_t i = 0; i < dims_; ++i) {
      rounded[i] = static_cast<int16_t>(static_cast<int>(points[p][i] * gain + 32768.5F) - 32768);
    }
    set(p < unused.size() ? unused[p] : size(), rounded.data(), largest / 32767);
  }
  rebuild_router();
}

std::vector<uint16_t> Centres::adopt(const Centres& other) {
  std::multimap<float, size_t> by_gain;
  for (size_t c = 1; c < size(); ++c) by_gain.emplace(gains_[c], c);
  std::vector<uint16_t> numbers(other.size());
  for (size_t c = 1; c < other.size(); ++c) {
    const auto [begin, end] = by_gain.equal_range(other.gains_[c]);
    const auto same = std::find_if(begin, end, [&](const auto& entry) {
      return std::equal(other.values(c), other.values(c) + dims_, values(entry.second));
    });
    require(same != end || size() < kMaxCentres, "Index.merge: the indexes have more than ",
            kMaxCentres, " centres together; build the parts with center=False");
    numbers[c] = static_cast<uint16_t>(same != end ? same->second : size());
    if (same == end) set(size(), other.values(c), other.gains_[c]);
  }
  rebuild_router();
  return numbers;
}

void Centres::set_anchor(const float* anchor) {
  std::copy_n(anchor, dims_, anchor_.begin());
  rebuild_router();
}

void Centres::rebuild_router() {
  const size_t dims = route_dims();
  Buffer<float> points(size() * dims);
  for (size_t c = 1; c < size(); ++c) position(c, dims, &points[(c - 1) * dims]);
  router_ = Router({points.data(), dims}, size() - 1, dims, anchor_);
}

void Centres::position(size_t centre, size_t dims, float* out) const {
  scale(gains_[centre], values(centre), dims, out);
}

float Centres::subtract(size_t centre, float gain, float* row) const {
  if (centre == 0) {
    scale(gain, row, dims_, row);
    return affine() ? -dot(row, row, dims_) / 2 : 0;
  }
  if (affine()) {
    combine(gain, row, -gains_[centre], values(centre), dims_, row);
    return -dot(row, row, dims_) / 2;
  }
  const float along = dot(row, values(centre), dims_) * unit_gains_[centre] * gain;
  combine(gain, row, -along * unit_gains_[centre], values(centre), dims_, row);
  return along;
}

float Centres::correction(size_t centre, const float* estimate) const {
  const float product = centre == 0 ? 0 : dot(estimate, values(centre), dims_);
  if (affine()) return dot(estimate, anchor_.data(), dims_) - product * gains_[centre];
  return -product * unit_gains_[centre];
}

void Centres::restore(size_t centre, float term, size_t dims, float* estimate) const {
  if (centre == 0) return;
  combine(1, estimate, affine() ? gains_[centre] : term * unit_gains_[centre], values(centre), dims,
          estimate);
}

void Centres::fill_table(float* query, float* table) const {
  table[0] = affine() ? -dot(query, query, dims_) / 2 : 0;
  for (size_t c = 1; c < size(); ++c) {
    table[c] = affine() ? -squared_distance(query, gains_[c], values(c), dims_) / 2
                        : dot(query, values(c), dims_) * unit_gains_[c];
  }
  if (affine()) combine(1, query, -1, anchor_.data(), dims_, query);
}

}  // namespace rotaq::detail
