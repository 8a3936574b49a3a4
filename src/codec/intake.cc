#include "codec/intake.h"

#include <cmath>
#include <vector>

#include "base/bytes.h"
#include "base/check.h"
#include "simd/floats.h"

namespace rotaq::detail {

void check_shape(const Rows& rows, size_t dim, const Wording& wording) {
  require(rows.dim == dim, wording.operation, ": each ", wording.noun, " must have ", dim,
          " values, got ", rows.dim, wording.end);
  require(rows.count == 0 || rows.data != nullptr, wording.operation, ": the data is null",
          wording.end);
}

void reject_row(const Rows& rows, size_t row, const Wording& wording) {
  std::vector<float> values(rows.dim);
  to_floats(rows.row(row), rows.type, rows.dim, values.data());
  const std::string start = concat(wording.operation, ": ", wording.noun, " ", row, " has ");
  for (size_t column = 0; column < rows.dim; ++column) {
    if (std::isfinite(values[column])) continue;
    double value = values[column];
    if (rows.type == Scalar::float64) value = static_cast<const double*>(rows.row(row))[column];
    const std::string what = std::isnan(value)   ? "NaN"
                             : std::isinf(value) ? "infinity"
                                                 : concat(value, ", too large for float32,");
    fail(start, what, " at column ", column, wording.end);
  }
  fail(start, "length ", norm(values.data(), rows.dim), ", above the limit of ", kMaxNorm,
       wording.end);
}

void Intake::rotate(size_t first, size_t count, Strided<float> out) {
  const size_t dim = rotator_.dim();
  if (rows_.type == Scalar::float32 && rows_.stride >= 0 && rows_.stride % sizeof(float) == 0) {
    const auto* data = static_cast<const float*>(rows_.row(first));
    rotator_.forward({data, rows_.stride / sizeof(float)}, count, out);
  } else {
    const Strided<float> converted{at_least(converted_, count * dim), dim};
    for (size_t r = 0; r < count; ++r)
      to_floats(rows_.row(first + r), rows_.type, dim, converted[r]);
    rotator_.forward(converted, count, out);
  }
  // A rotation keeps the length, and spreads any NaN or infinity to it.
  for (size_t r = 0; r < count; ++r) {
    lengths_[r] = norm(out[r], rotator_.rotated_dim());
    if (!(lengths_[r] <= kMaxNorm)) reject_row(rows_, first + r, wording_);
  }
}

Strided<float> Intake::rotate(size_t first, size_t count) {
  const size_t stride = round_up(rotator_.rotated_dim(), 16);
  const Strided<float> out{at_least(rotated_, count * stride), stride};
  rotate(first, count, out);
  return out;
}

}  // namespace rotaq::detail
