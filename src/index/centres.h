#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "base/memory.h"
#include "index/router.h"
#include "rotaq/options.h"

namespace rotaq::detail {

inline constexpr size_t kMaxCentres = 65536;

// Points in the rotated space that rows are quantized relative to. A row keeps its centre for
// life, so a centre changes only when no live row has it. Centre 0 is the origin, for rows that
// have none.
//
// For cosine and inner product, with m the centre at length 1, a row x stores the code of
// r = x - <x,m> m and the term <x,m> - <m,r'>, where r' is the estimate of r. Its score is
// <q,r'> + term <q,m>, whose error is <q - <q,m> m, r' - r>.
//
// For L2, with c the centre, it stores the code of r = x - c and the term <A - c, r'> - |r|^2 / 2.
// Its score, minus half the squared distance, is <q - A, r'> + term - |q - c|^2 / 2, whose error is
// <q - c, r' - r>. The anchor A is a point among the rows. It cancels, and only keeps the query
// small, so that rounding the query costs nothing far from the origin.
class Centres {
 public:
  Centres(size_t dims, Metric metric);

  void write(ByteWriter& writer) const;
  static Centres read(ByteReader& reader, size_t dims, Metric metric);

  [[nodiscard]] size_t size() const { return gains_.size(); }
  [[nodiscard]] size_t bytes() const;
  [[nodiscard]] bool affine() const { return metric_ == Metric::l2; }
  [[nodiscard]] std::span<const float> anchor() const { return anchor_; }
  // Chooses among the centres from 1 on, by the first `route_dims()` coordinates and from the
  // anchor. For inner product, it takes rows at length 1.
  [[nodiscard]] const Router& router() const { return router_; }
  [[nodiscard]] size_t route_dims() const;

  // The points take the numbers in `unused` first, and then new ones.
  void add(Strided<const float> points, size_t count, std::span<const uint16_t> unused = {});
  // Adds those of `other` that it lacks, and returns the number that each has here.
  std::vector<uint16_t> adopt(const Centres& other);
  void set_anchor(const float* anchor);
  // Writes the first `dims` coordinates of a centre.
  void position(size_t centre, size_t dims, float* out) const;

  // Replaces gain * row with r, and returns the part of the term that does not depend on r'.
  float subtract(size_t centre, float gain, float* row) const;
  // The rest of the term.
  [[nodiscard]] float correction(size_t centre, const float* estimate) const;
  // Turns the first `dims` coordinates of r' into those of the row's estimate.
  void restore(size_t centre, float term, size_t dims, float* estimate) const;
  // Writes each centre's entry for this query, and replaces the query with what multiplies r'.
  void fill_table(float* query, float* table) const;

  // A centre from 1 on, and what its values are multiplied by in `fill_table`.
  [[nodiscard]] const int16_t* values(size_t centre) const {
    return &values_[(centre - 1) * dims_];
  }
  [[nodiscard]] float table_gain(size_t centre) const {
    return affine() ? gains_[centre] : unit_gains_[centre];
  }

 private:
  // `centre` may be size(), for a new one.
  void set(size_t centre, const int16_t* values, float gain);
  void rebuild_router();

  size_t dims_;
  Metric metric_;
  std::vector<float> anchor_;
  Buffer<int16_t> values_;  // Centre c is gains_[c] * values(c).
  std::vector<float> gains_;
  std::vector<float> unit_gains_;  // The gains that give length 1.
  Router router_;
};

}  // namespace rotaq::detail
