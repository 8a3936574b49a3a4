#include "index/probe.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "simd/floats.h"

namespace rotaq::detail {
namespace {

constexpr size_t kTileRows = kTileBlocks * kBlockRows;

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

CellMap::CellMap(const Snapshot& snapshot)
    : snapshot_(snapshot), tiled_(!snapshot.partitioned()), firsts_{0} {
  for (const Segment& segment : snapshot.segments) {
    if (tiled_ ? !segment.sorted : !segment.cells) break;
    firsts_.push_back(firsts_.back() +
                      (tiled_ ? ceil_div(segment.rows, kTileRows) : segment.cells->size()));
  }
}

Range CellMap::range(uint32_t cell) const {
  const auto segment =
      static_cast<uint32_t>(std::ranges::upper_bound(firsts_, cell) - firsts_.begin() - 1);
  if (tiled_) {
    const size_t first = (cell - firsts_[segment]) * kTileRows;
    const size_t end = std::min(first + kTileRows, snapshot_.segments[segment].rows);
    return {segment, static_cast<uint32_t>(first), static_cast<uint32_t>(end)};
  }
  const uint32_t* start = &snapshot_.segments[segment].cells->starts[cell - firsts_[segment]];
  return {segment, start[0], start[1]};
}

uint32_t CellMap::cell_of(Place place) const {
  const std::vector<uint32_t>& starts = snapshot_.segments[place.segment].cells->starts;
  return firsts_[place.segment] +
         (std::ranges::upper_bound(starts, place.row) - starts.begin() - 1);
}

// A tile promises what the best of its centres does.
void CellMap::rate_tiles(std::span<const Target> targets, Strided<float> promises) const {
  const BlockLayout& layout = snapshot_.layout();
  std::vector<uint16_t> edges;
  for (size_t s = 0; s < segments(); ++s) {
    const Segment& segment = snapshot_.segments[s];
    const uint8_t* blocks = segment.blocks->read();
    edges.resize(firsts_[s + 1] - firsts_[s] + 1);
    for (size_t tile = 0; tile < edges.size(); ++tile) {
      const size_t row = std::min(tile * kTileRows, segment.rows - 1);
      edges[tile] = layout.centre(blocks, row);
    }
    for (size_t q = 0; q < targets.size(); ++q) {
      const float* entries = targets[q].centres();
      for (size_t tile = 0; tile + 1 < edges.size(); ++tile) {
        float best = std::max(entries[edges[tile]], entries[edges[tile + 1]]);
        for (size_t c = edges[tile] + 1; c < edges[tile + 1]; ++c)
          best = std::max(best, entries[c]);
        promises[q][firsts_[s] + tile] = best;
      }
    }
  }
}

// A row at the distance R from its centroid c scores the centroid's score, plus R times the length
// of the query (less c, for L2) times the cosine between the two. kReach stands for that cosine.
void CellMap::rate(std::span<const Target> targets, Strided<float> promises) const {
  if (tiled_) return rate_tiles(targets, promises);
  constexpr float kReach = 0.4;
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
        promise[c] = kReach * cells.radii[c] * std::sqrt(square) - square / 2;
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

// On embeddings, the last 0.2% of neighbours lie in cells far down the order, hence these numbers.
size_t Probe::wanted(const CellMap& cells, const Best& best) const {
  constexpr double kPatience = 32;
  constexpr double kLeast = 8;
  if (visited_ == 0) return (cells.tiled() ? 2 : 1) * cells.segments();
  if (!best.full() && best.capacity() <= kMaxResults) return 4 * visited_;
  if (cells.tiled()) return cells.size();
  float worst = std::numeric_limits<float>::infinity();
  for (const Hit& hit : best.hits()) {
    if (hit.place.segment < cells.segments())
      worst = std::min(worst, promises_[cells.cell_of(hit.place)]);
  }
  const auto needed =
      static_cast<double>(count_at_least(promises_.data(), promises_.size(), worst));
  const double least = kLeast * std::sqrt(static_cast<double>(cells.size() * cells.segments()));
  return static_cast<size_t>(
      std::min(1e9, std::ceil(effort_ * std::max(least, kPatience * needed))));
}

std::span<const uint32_t> Probe::next(const CellMap& cells, const Best& best) {
  chosen_.clear();
  size_t total = std::min(wanted(cells, best), cells.size());
  if (total <= visited_) return {};
  // Each round costs time, but raises the threshold for the next.
  if (visited_ > 0)
    total = std::min(std::clamp<size_t>(total, visited_ * 3 / 2, visited_ * 8), cells.size());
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
