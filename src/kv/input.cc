#include "kv/input.h"

#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "simd/floats.h"

namespace rotaq::detail {

void Input::check_shape(size_t heads, size_t count, size_t dim) const {
  require(array.heads == heads && tokens() == count && array.dim() == dim, operation, ": ", noun,
          " must have shape (", heads, ", ", count, ", ", dim, "), got (", array.heads, ", ",
          tokens(), ", ", array.dim(), ")");
  require(count == 0 || array.first.data != nullptr, operation, ": the ", noun, " are null");
}

void Input::check_grouped_shape(size_t kv_heads, size_t count, size_t dim) const {
  require(array.heads > 0 && array.heads % kv_heads == 0, operation, ": ", noun,
          " must have a multiple of ", kv_heads, " heads, got ", array.heads);
  check_shape(array.heads, count, dim);
}

void Input::read(size_t head, size_t token, float* out, float gain) const {
  const size_t dim = array.dim();
  to_floats(array.at(head, token), array.first.type, dim, out);
  const double length = norm(out, dim) * std::abs(gain);
  if (!(length <= kMaxHeadNorm)) {
    const float* bad = std::find_if(out, out + dim, [](float x) { return !std::isfinite(x); });
    fail(operation, ": the ", noun, " of head ", head, ", token ", skipped + token, " have ",
         bad == out + dim
             ? concat("length ", length, ", above the limit of ", kMaxHeadNorm)
             : concat(std::isnan(*bad) ? "NaN" : "infinity", " at channel ", bad - out),
         "; the cache is unchanged");
  }
  if (gain != 1) scale(gain, out, dim, out);
}

}  // namespace rotaq::detail
