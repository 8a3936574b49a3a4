#include "base/random.h"

#include <cmath>
#include <numbers>
#include <utility>

namespace rotaq::detail {
namespace {

// The natural logarithm to nine digits, by the series of artanh. std::log differs by platform.
double portable_log(double value) {
  int exponent = 0;
  const double mantissa = std::frexp(value, &exponent) * std::numbers::sqrt2;
  const double t = (mantissa - 1) / (mantissa + 1);
  const double t2 = t * t;
  const double series = 1 + t2 * (1.0 / 3 + t2 * (1.0 / 5 + t2 * (1.0 / 7 + t2 * (1.0 / 9))));
  return 2 * t * series + (exponent - 0.5) * std::numbers::ln2;
}

}  // namespace

// Marsaglia's polar method.
double Random::gaussian() {
  if (spare_ != 0) return std::exchange(spare_, 0);
  while (true) {
    const double x = 2 * uniform() - 1;
    const double y = 2 * uniform() - 1;
    const double square = x * x + y * y;
    if (square >= 1) continue;
    const double gain = std::sqrt(std::abs(2 * portable_log(square) / square));
    spare_ = y * gain;
    return x * gain;
  }
}

}  // namespace rotaq::detail
