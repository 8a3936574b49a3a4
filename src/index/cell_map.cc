#include "index/cell_map.h"

#include <algorithm>
#include <cmath>

#include "simd/floats.h"

namespace rotaq::detail {
namespace {

constexpr size_t kTileRows = kTileBlocks * kBlockRows;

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
  // A binary search without branches, which would all be mispredicted.
  size_t cell = 0;
  for (size_t left = starts.size(); left > 1; left -= left / 2) {
    cell += starts[cell + left / 2] <= place.row ? left / 2 : 0;
  }
  return firsts_[place.segment] + cell;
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
  constexpr float kReach = 0.6;
  const bool affine = snapshot_.centres->affine();
  ByteRows queries;
  Buffer<float> storage;
  for (size_t s = 0; s < segments(); ++s) {
    const Cells& cells = *snapshot_.segments[s].cells;
    const std::span<const float> origin = cells.space.origin();
    const size_t dims = origin.size();
    queries.resize(targets.size(), dims);
    for (size_t q = 0; q < targets.size(); ++q) {
      queries.set(q, 1, targets[q].rotated(), affine ? origin : std::span<const float>());
    }
    const size_t axes = cells.space.size();
    const Strided<float> projected{at_least(storage, targets.size() * axes), axes};
    cells.space.project(queries, projected);
    queries.resize(targets.size(), axes);
    for (size_t q = 0; q < targets.size(); ++q) queries.set(q, 1, projected[q]);
    cells.centroids.products(queries, promises.columns_from(firsts_[s]));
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

}  // namespace rotaq::detail
