#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "base/memory.h"
#include "base/strided.h"
#include "simd/byte_matrix.h"

namespace rotaq::detail {

// Vectors rounded to bytes, for Router.
class ByteRows {
 public:
  // Reuses its memory.
  void resize(size_t count, size_t dims);
  // Row r becomes gain * values - origin; `origin` may be empty. Threads may set different rows.
  void set(size_t r, float gain, const float* values, std::span<const float> origin);

  [[nodiscard]] const ByteWeights* weights() const { return weights_.data(); }
  [[nodiscard]] const float* gains() const { return gains_.data(); }

 private:
  size_t dims_ = 0;
  Buffer<int8_t> values_;
  std::vector<ByteWeights> weights_;
  std::vector<float> gains_;
};

struct Nearest {
  uint32_t point;
  float closeness;  // (|row|^2 - |row - point|^2) / 2, measured from the origin.
};

// Finds the nearest of some points, in 8-bit arithmetic that is the same on every machine. Points
// and rows are measured from an origin among them, so that the bytes go to their differences.
class Router {
 public:
  Router() = default;
  // Uses the first origin.size() coordinates of each point.
  Router(Strided<const float> points, size_t count, std::span<const float> origin);

  void write(ByteWriter& writer) const;
  static Router read(ByteReader& reader, size_t count, size_t max_dims);

  [[nodiscard]] size_t size() const { return count_; }
  [[nodiscard]] std::span<const float> origin() const { return origin_; }
  [[nodiscard]] size_t bytes() const;
  // |point - origin|^2 / 2.
  [[nodiscard]] float half_square(size_t point) const { return half_squares_[point]; }

  // For rows first to first + count - 1, which were set with this origin.
  void nearest(const ByteRows& rows, size_t first, size_t count, Nearest* out) const;
  // out[r][p] = <row r, point p - origin>, for the first `count` rows. size() is a multiple of 64.
  void products(const ByteRows& rows, size_t count, Strided<float> out) const;

 private:
  [[nodiscard]] size_t depth() const { return round_up(origin_.size(), 4); }
  template <class Use>
  void for_sums(const ByteRows& rows, size_t first, size_t count, const Use& use) const;

  size_t count_ = 0;
  std::vector<float> origin_;
  Buffer<uint8_t> panels_;
  // These two are padded to whole panels, with points that are never the nearest.
  Buffer<float> gains_;
  Buffer<float> half_squares_;
};

}  // namespace rotaq::detail
