#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/bytes.h"
#include "index/router.h"
#include "index/subspace.h"

namespace rotaq::detail {

// The partitions of a segment whose rows are sorted by the nearest of some centroids.
struct Cells {
  void write(ByteWriter& writer) const;
  static Cells read(ByteReader& reader, size_t rows, size_t rotated_dim);

  [[nodiscard]] size_t size() const { return radii.size(); }
  [[nodiscard]] size_t bytes() const {
    return space.bytes() + centroids.bytes() + size() * (sizeof(uint32_t) + sizeof(float));
  }

  Subspace space;
  Router centroids;              // In that space. A multiple of 64.
  std::vector<uint32_t> starts;  // Cell c is rows starts[c] to starts[c + 1] - 1.
  std::vector<float> radii;      // The root mean square distance of its rows from the centroid.
};

}  // namespace rotaq::detail
