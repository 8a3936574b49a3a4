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
  void set(size_t r, float gain, const float* values, std::span<const float> origin = {});

  // Some of the rows. It borrows their bytes, and is not to be set.
  [[nodiscard]] ByteRows select(std::span<const uint32_t> rows) const;
  // Writes the mean of some rows, or zeros if there are none.
  void mean(std::span<const uint32_t> rows, float* out) const;

  [[nodiscard]] size_t size() const { return gains_.size(); }
  [[nodiscard]] size_t dims() const { return dims_; }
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
  // Takes the first `dims` coordinates of each point, less the origin's if there is one.
  Router(Strided<const float> points, size_t count, size_t dims,
         std::span<const float> origin = {});

  // With some of the points, numbered anew.
  [[nodiscard]] Router select(std::span<const uint32_t> points) const;

  void write(ByteWriter& writer) const;
  static Router read(ByteReader& reader, size_t count, size_t dims);

  [[nodiscard]] size_t size() const { return count_; }
  [[nodiscard]] size_t dims() const { return dims_; }
  [[nodiscard]] size_t bytes() const;
  // |point - origin|^2 / 2.
  [[nodiscard]] float half_square(size_t point) const { return half_squares_[point]; }

  // For rows first to first + count - 1, which were set with this origin.
  void nearest(const ByteRows& rows, size_t first, size_t count, Nearest* out) const;
  // out[r][p] = <row r, point p - origin>, and zero from size() to the next multiple of 64.
  void products(const ByteRows& rows, Strided<float> out) const;

 private:
  Router(size_t count, size_t dims);
  // Where coordinate i of a point lies in `panels_`.
  [[nodiscard]] size_t offset(size_t point, size_t i) const {
    return point / kPanelRows * kPanelRows * depth() + panel_offset(point % kPanelRows, i);
  }
  [[nodiscard]] size_t depth() const { return round_up(dims_, 4); }
  template <class Use>
  void for_sums(const ByteRows& rows, size_t first, size_t count, const Use& use) const;

  size_t count_ = 0;
  size_t dims_ = 0;
  Buffer<uint8_t> panels_;
  // These two are padded to whole panels, with points that are never the nearest.
  Buffer<float> gains_;
  Buffer<float> half_squares_;
};

}  // namespace rotaq::detail
