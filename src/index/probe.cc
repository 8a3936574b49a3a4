#include "index/probe.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "simd/floats.h"

namespace rotaq::detail {
namespace {

// A bar that `wanted` of the values reach, or up to a sixteenth more unless they tie. Bisecting by
// counts is several times as fast as selecting.
float bar_for(std::span<const float> values, size_t wanted) {
  float high = max_magnitude(values.data(), values.size());
  float low = -high;
  for (int step = 0; step < 32; ++step) {
    const float middle = low / 2 + high / 2;
    const size_t count = count_at_least(values.data(), values.size(), middle);
    (count < wanted ? high : low) = middle;
    if (count >= wanted && count <= wanted + wanted / 16) break;
  }
  return low;
}

}  // namespace

CellMap::CellMap(const Snapshot& snapshot) : snapshot_(snapshot), firsts_{0} {
  for (const Segment& segment : snapshot.segments) {
    if (segment.cells) firsts_.push_back(firsts_.back() + segment.cells->size());
  }
}

Range CellMap::range(uint32_t cell) const {
  const auto segment =
      static_cast<uint32_t>(std::ranges::upper_bound(firsts_, cell) - firsts_.begin() - 1);
  const uint32_t* start = &snapshot_.segments[segment].cells->starts[cell - firsts_[segment]];
  return {segment, start[0], start[1]};
}

uint32_t CellMap::cell_of(Place place) const {
  const std::vector<uint32_t>& starts = snapshot_.segments[place.segment].cells->starts;
  return firsts_[place.segment] +
         (std::ranges::upper_bound(starts, place.row) - starts.begin() - 1);
}

// A row at the distance R from its centroid c scores the centroid's score, plus R times the length
// of the query (less c, for L2) times the cosine between the two. kReach stands for that cosine.
void CellMap::rate(std::span<const Target> targets, Strided<float> promises) const {
  constexpr float kReach = 0.25;
  const bool affine = snapshot_.centres->affine();
  ByteRows queries;
  for (size_t s = 0; s < segments(); ++s) {
    const Cells& cells = *snapshot_.segments[s].cells;
    const std::span<const float> origin = cells.centroids.origin();
    const size_t dims = origin.size();
    queries.resize(targets.size(), dims);
    for (size_t q = 0; q < targets.size(); ++q) {
      queries.set(q, 1, targets[q].rotated(), affine ? origin : std::span<const float>());
    }
    cells.centroids.products(queries, targets.size(), promises.columns_from(firsts_[s]));
    for (size_t q = 0; q < targets.size(); ++q) {
      const float* query = targets[q].rotated();
      float* promise = promises[q] + firsts_[s];
      if (!affine) {
        combine(1, promise, kReach * static_cast<float>(norm(query, dims)), cells.radii.data(),
                cells.size(), promise);
        const float common = dot(query, origin.data(), dims);
        for (size_t c = 0; c < cells.size(); ++c) promise[c] += common;
        continue;
      }
      float from_origin = 0;
      for (size_t i = 0; i < dims; ++i)
        from_origin += (query[i] - origin[i]) * (query[i] - origin[i]);
      for (size_t c = 0; c < cells.size(); ++c) {
        const float square =
            std::max(0.0F, from_origin + 2 * (cells.centroids.half_square(c) - promise[c]));
        promise[c] =
            cells.radii[c] * (kReach * std::sqrt(square) - cells.radii[c] / 2 * 0) - square / 2;
      }
    }
  }
}

void Probe::reset(std::span<const float> promises, double effort) {
  promises_ = promises;
  effort_ = effort;
  visited_ = 0;
  least_ = std::numeric_limits<float>::infinity();
}

size_t Probe::wanted(const CellMap& cells, const Best& best) const {
  constexpr double kPatience = 5;
  constexpr double kLeast = 1;
  if (visited_ == 0) return cells.segments();
  float worst = std::numeric_limits<float>::infinity();
  for (const Hit& hit : best.hits()) {
    if (hit.place.segment < cells.segments())
      worst = std::min(worst, promises_[cells.cell_of(hit.place)]);
  }
  if (!best.full() && best.capacity() <= kMaxResults) return 4 * visited_;
  const auto needed =
      static_cast<double>(count_at_least(promises_.data(), promises_.size(), worst));
  const double least = kLeast * std::sqrt(static_cast<double>(cells.size() * cells.segments()));
  return static_cast<size_t>(
      std::min(1e9, std::ceil(effort_ * std::max(least, kPatience * needed))));
}

std::span<const uint32_t> Probe::next(const CellMap& cells, const Best& best) {
  chosen_.clear();
  const size_t total = std::min(wanted(cells, best), cells.size());
  if (total <= visited_) return {};
  const float bar =
      total == cells.size() ? -std::numeric_limits<float>::infinity() : bar_for(promises_, total);
  for (uint32_t cell = 0; cell < promises_.size(); ++cell) {
    if (promises_[cell] >= bar && (visited_ == 0 || promises_[cell] < least_))
      chosen_.push_back(cell);
  }
  visited_ += chosen_.size();
  least_ = bar;
  return chosen_;
}

}  // namespace rotaq::detail
