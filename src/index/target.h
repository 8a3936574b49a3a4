#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/memory.h"
#include "codec/codec.h"
#include "index/outer_score.h"
#include "index/picks.h"
#include "index/sieve.h"
#include "index/snapshot.h"

namespace rotaq::detail {

enum SignKernel : uint8_t { kWeights, kCounts, kSignKernels };

// A query in each form that the kernels take.
class Target {
 public:
  // `rotated` is the query and `length` its length. Bounds from signs lie `deviations` standard
  // deviations above their estimates. It prepares the first `kernels` of the sign kernels, and
  // reuses its memory.
  void assign(const Snapshot& snapshot, const float* rotated, double length, float deviations,
              size_t kernels);

  [[nodiscard]] const float* rotated() const { return rotated_.data(); }
  [[nodiscard]] const CodecQuery& digits() const { return digits_; }
  [[nodiscard]] const float* centres() const { return centres_.data(); }
  [[nodiscard]] const void* signs(SignKernel kernel) const {
    return kernel == kWeights ? static_cast<const void*>(weights_.data()) : picks_.data();
  }
  // By depth less one; empty if the kernel cannot serve this query.
  [[nodiscard]] const std::vector<Bound>& sign_bounds(SignKernel kernel) const {
    return sign_bounds_[kernel];
  }
  // For the products of the high digits alone. These hold for certain.
  [[nodiscard]] const Bound* panel_bounds() const { return panel_bounds_.data(); }

  [[nodiscard]] float outer_score(float score) const {
    return detail::outer_score(metric_, score, length_);
  }
  // No row whose metric's score is `outer` or better scores less than this.
  [[nodiscard]] float floor_for(float outer) const;

 private:
  class SignModel;
  void bound_weights(const SignModel& model, const float* query, size_t units);
  void bound_counts(const SignModel& model, const float* query, size_t units);
  void bound_panels(const Codec& codec);

  Metric metric_ = Metric::cosine;
  float length_ = 0;
  Buffer<float> rotated_;
  Buffer<float> centres_;
  CodecQuery digits_;
  Buffer<SliceWeights> weights_;
  Picks picks_;
  std::array<std::vector<Bound>, kSignKernels> sign_bounds_;
  std::vector<Bound> panel_bounds_;
};

}  // namespace rotaq::detail
