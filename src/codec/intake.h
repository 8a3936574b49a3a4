#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "base/memory.h"
#include "base/strided.h"
#include "codec/encode.h"
#include "codec/rotator.h"
#include "rotaq/rows.h"

namespace rotaq::detail {

// Words for the errors about a caller's matrix: "<operation>: <noun> 17 has NaN at column 3<end>".
struct Wording {
  std::string_view operation;
  std::string_view noun = "row";
  std::string_view end = {};
};

// Throws unless `rows` is a matrix of `dim` columns.
void check_shape(const Rows& rows, size_t dim, const Wording& wording);

// Throws an error that names why this row's values or length are unfit.
[[noreturn]] void reject_row(const Rows& rows, size_t row, const Wording& wording);

// Takes the caller's rows in, a few at a time: converts, rotates, measures and checks them.
class Intake {
 public:
  Intake(const Rotator& rotator, const Rows& rows, const Wording& wording)
      : rotator_(rotator), rows_(rows), wording_(wording) {}

  // Rotates up to kEncodeRows rows into `out`. Throws for the first that is not finite or too long.
  void rotate(size_t first, size_t count, Strided<float> out);
  // The same, into memory of its own, which lasts until the next call.
  Strided<float> rotate(size_t first, size_t count);
  // The length of row first + r.
  [[nodiscard]] double length(size_t r) const { return lengths_[r]; }
  [[nodiscard]] const double* lengths() const { return lengths_.data(); }

 private:
  const Rotator& rotator_;
  Rows rows_;
  Wording wording_;
  Buffer<float> converted_;
  Buffer<float> rotated_;
  std::array<double, kEncodeRows> lengths_{};
};

// The factor that brings a vector of this length to length 1; zero for a zero vector.
constexpr float unit_gain(double length) {
  return length > 1e-37 ? static_cast<float>(1 / length) : 0;
}

}  // namespace rotaq::detail
