#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "base/strided.h"
#include "index/router.h"

namespace rotaq::detail {

// The directions in which some rows differ most. A quarter as many as the rows have coordinates
// choose partitions about as well as all do, so four times as many partitions cost the same.
class Subspace {
 public:
  Subspace() = default;
  // From the first `dims` coordinates of a sample of the rows, which it overwrites.
  Subspace(Strided<float> sample, size_t count, size_t dims);

  void write(ByteWriter& writer) const;
  static Subspace read(ByteReader& reader, size_t max_dims);

  // The number of its axes, a multiple of 64. They are orthonormal, or zero.
  [[nodiscard]] size_t size() const { return axes_.size(); }
  [[nodiscard]] size_t bytes() const { return axes_.bytes() + origin_.size() * sizeof(float); }
  // The sample's mean. Its size is the number of coordinates that count.
  [[nodiscard]] std::span<const float> origin() const { return origin_; }

  // Writes each row's product with each axis.
  void project(const ByteRows& rows, Strided<float> out) const { axes_.products(rows, out); }

 private:
  std::vector<float> origin_;
  Router axes_;
};

}  // namespace rotaq::detail
