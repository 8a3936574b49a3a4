#include "codec/levels.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace rotaq::detail {
namespace {

double power(double base, size_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result *= base;
    if (exponent > 1) base *= base;
  }
  return result;
}

// The positive half of the coordinate's density, proportional to (1 - t^2)^((dim - 3) / 2) at
// x = t * sqrt(dim), as a histogram of narrow bins.
class HalfDensity {
 public:
  explicit HalfDensity(size_t dim) {
    // With t = 2s / (1 + s^2) the density of s is smooth, even for dim = 2 where that of t has a
    // pole. Beyond x = 8 there is no mass to speak of.
    const double radius = std::sqrt(static_cast<double>(dim));
    const double last = std::min(1.0, 4 / radius);
    for (size_t bin = 0; bin < kBins; ++bin) {
      const double end = last * static_cast<double>(bin + 1) / kBins;
      const double s = end - last / (2 * kBins);
      const double weight = power((1 - s * s) / (1 + s * s), dim - 2) / (1 + s * s);
      edges_[bin + 1] = radius * 2 * end / (1 + end * end);
      mass_[bin + 1] = mass_[bin] + weight;
      moment_[bin + 1] = moment_[bin] + weight * (edges_[bin] + edges_[bin + 1]) / 2;
    }
  }

  struct Below {
    double mass = 0;
    double moment = 0;
  };

  [[nodiscard]] Below below(double x) const {
    const size_t bin = std::upper_bound(edges_.begin(), edges_.end(), x) - edges_.begin() - 1;
    if (bin == kBins) return all();
    const double part =
        (mass_[bin + 1] - mass_[bin]) * (x - edges_[bin]) / (edges_[bin + 1] - edges_[bin]);
    return {mass_[bin] + part, moment_[bin] + part * (edges_[bin] + x) / 2};
  }
  [[nodiscard]] Below all() const { return {mass_.back(), moment_.back()}; }

  // Levels whose density is the cube root of ours, which is the optimum for many levels.
  [[nodiscard]] std::vector<double> companded(size_t count) const {
    std::vector<double> rising(kBins + 1);
    for (size_t bin = 0; bin < kBins; ++bin) {
      const double width = edges_[bin + 1] - edges_[bin];
      // x^(1/4 + 1/16 + 1/64) is near enough to the cube root for a start.
      const double fourth = std::sqrt(std::sqrt((mass_[bin + 1] - mass_[bin]) / width));
      const double sixteenth = std::sqrt(std::sqrt(fourth));
      rising[bin + 1] = rising[bin] + width * fourth * sixteenth * std::sqrt(std::sqrt(sixteenth));
    }
    std::vector<double> levels(count);
    for (size_t i = 0; i < count; ++i) {
      const double share = (static_cast<double>(i) + 0.5) / static_cast<double>(count);
      levels[i] = edges_[std::ranges::lower_bound(rising, share * rising.back()) - rising.begin()];
    }
    return levels;
  }

 private:
  static constexpr size_t kBins = 4096;
  std::vector<double> edges_ = std::vector<double>(kBins + 1);
  std::vector<double> mass_ = std::vector<double>(kBins + 1);
  std::vector<double> moment_ = std::vector<double>(kBins + 1);
};

// Level u of (-1, 1) is slope * u / sqrt(1 - bend * u^2). The two parameters minimize the
// distortion of Viterbi's search on Gaussian vectors; moving each level freely by Lloyd's steps
// gains less than 0.1% more. The moments are those of the same simulation.
struct Compander {
  double slope, bend, mean_magnitude, mean_square;
};
constexpr std::array<Compander, 8> kCompanders = {{
    {1.30, 0.620, 0.719, 0.698},
    {1.48, 0.675, 0.786, 0.915},
    {1.55, 0.750, 0.795, 0.977},
    {1.62, 0.785, 0.797, 0.994},
    {1.60, 0.830, 0.798, 0.998},
    {1.60, 0.860, 0.798, 1.000},
    {1.64, 0.860, 0.798, 1.000},
    {1.65, 0.865, 0.798, 1.000},
}};

}  // namespace

Levels lloyd_max_levels(int width, size_t dim) {
  // One coordinate is +-1, which the scale makes exact; any distinct levels serve.
  const HalfDensity density(std::max<size_t>(dim, 2));
  const size_t count = size_t{1} << (width - 1);
  Levels result{density.companded(count)};
  std::vector<double>& levels = result.positive;

  // Lloyd's steps spread a change to one neighbour a step, like diffusion, and need count^2 of
  // them. With momentum, a multiple of count does.
  const double momentum = std::max(0.0, 1 - 3.0 / static_cast<double>(count));
  const size_t steps = 40 + 8 * count;
  std::vector<double> previous = levels;
  std::vector<double> next(count);
  for (size_t step = 0; step < steps; ++step) {
    HalfDensity::Below start;
    result.mean_square = 0;
    for (size_t i = 0; i < count; ++i) {
      const auto end =
          i + 1 < count ? density.below((levels[i] + levels[i + 1]) / 2) : density.all();
      const double centroid = (end.moment - start.moment) / (end.mass - start.mass);
      next[i] = centroid + momentum * (levels[i] - previous[i]);
      result.mean_square += centroid * (end.moment - start.moment) / density.all().mass;
      start = end;
    }
    previous.swap(levels);
    levels.swap(next);
  }
  result.mean_magnitude = density.all().moment / density.all().mass;
  return result;
}

Levels trellis_levels(int width) {
  const Compander& compander = kCompanders[width - 1];
  const size_t count = size_t{1} << width;
  Levels levels{std::vector<double>(count), compander.mean_magnitude, compander.mean_square};
  for (size_t i = 0; i < count; ++i) {
    const double u = (static_cast<double>(i) + 0.5) / static_cast<double>(count);
    levels.positive[i] = compander.slope * u / std::sqrt(1 - compander.bend * u * u);
  }
  return levels;
}

}  // namespace rotaq::detail
