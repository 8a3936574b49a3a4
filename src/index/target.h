#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/memory.h"
#include "codec/codec.h"
#include "index/sieve.h"
#include "index/snapshot.h"

namespace rotaq::detail {

// A query in each form that the kernels take. Inside a search, a score is the larger the nearer:
// the product with the query at length 1, or for L2 minus half the squared distance.
class Target {
 public:
  // `rotated` is the query and `length` its length. Bounds from signs lie `deviations` standard
  // deviations above their estimates. It reuses its memory.
  void assign(const Snapshot& snapshot, const float* rotated, double length, float deviations);

  [[nodiscard]] const float* rotated() const { return rotated_.data(); }
  [[nodiscard]] const CodecQuery& digits() const { return digits_; }
  [[nodiscard]] const float* centres() const { return centres_.data(); }
  [[nodiscard]] const uint8_t* sign_tables() const { return sign_tables_.data(); }
  [[nodiscard]] const Bound* sign_bounds() const { return sign_bounds_.data(); }
  // For the products of the high digits alone. These hold for certain.
  [[nodiscard]] const Bound* panel_bounds() const { return panel_bounds_.data(); }

  // The metric's score.
  [[nodiscard]] float outer_score(float score) const;
  // No row whose metric's score is `outer` or better scores less than this.
  [[nodiscard]] float floor_for(float outer) const;

 private:
  void bound_signs(const Snapshot& snapshot, const float* query, float deviations);
  void bound_panels(const Codec& codec);

  Metric metric_ = Metric::cosine;
  float length_ = 0;
  Buffer<float> rotated_;
  Buffer<float> centres_;
  CodecQuery digits_;
  Buffer<uint8_t> sign_tables_;
  std::vector<Bound> sign_bounds_;
  std::vector<Bound> panel_bounds_;
};

}  // namespace rotaq::detail
