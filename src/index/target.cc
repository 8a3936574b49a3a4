#include "index/target.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "codec/intake.h"
#include "simd/floats.h"

namespace rotaq::detail {
namespace {

// Levels stand for coordinates of variance 1, and none of our codebooks strays further than this.
double longest_levels(const Codec& codec) {
  return 1.25 * std::sqrt(static_cast<double>(codec.rotated_dim())) + 1;
}

double energy(const float* values, size_t count) { return std::pow(norm(values, count), 2); }

}  // namespace

// After the rotation, a row's coordinates and the query's are jointly Gaussian. Let S be the sum of
// the levels' signs times some weights w, and W the sum of q^2 E[level^2] over all coordinates.
// Then g S, with g = W / (<w, q> E|level|), estimates <query, levels>, and the variance of its
// error is at most g^2 |w|^2 - W. Where w is q, it has no bias at any correlation.
class Target::SignModel {
 public:
  SignModel(const Codec& codec, const float* query, float deviations)
      : dims_(codec.rotated_dim()),
        deviations_(deviations),
        magnitude_(codec.runs().front().codebook->mean_magnitude),
        longest_(static_cast<float>(norm(query, codec.rotated_dim()) * longest_levels(codec))) {
    for (const Run& run : codec.runs()) {
      whole_ += energy(query + run.first, run.count) * run.codebook->mean_square;
    }
    const double mean_square = codec.runs().front().codebook->mean_square;
    coarseness_ = std::pow(std::numbers::pi / 2 * magnitude_ * magnitude_ / mean_square, 1.5);
  }

  // For a kernel whose sum n stands for S = step * (n - middle). `along` is <w, q>, and `squares`
  // is |w|^2 plus the variance that rounding adds to S.
  [[nodiscard]] Bound bound(double along, double squares, double step, double middle) const {
    const double gain = whole_ / (along * magnitude_);
    const double margin = deviations_ * std::sqrt(gain * gain * squares - whole_);
    if (!(margin < 4 * longest_)) return useless();
    return {static_cast<float>(gain * step), static_cast<float>(margin - gain * step * middle),
            static_cast<float>(margin)};
  }

  // Picks favour large coordinates, whose signs soon all agree, so their estimate falls short at a
  // high correlation c: by the share c^2 (size / 6 - 1 / 2) for Gaussian levels, and by up to twice
  // that for coarse ones. This bends a bound up through the sums that c = 0.4 and c = 1 reach,
  // where the error is smaller too. The true curve is convex, and so lies below.
  [[nodiscard]] Bound bend(Bound line, double size, double highest_sum) const {
    constexpr double kKnee = 0.4;
    const double whole_product = std::sqrt(whole_ * static_cast<double>(dims_));
    const double kept = std::min(1.0, 1 - coarseness_ * kKnee * kKnee * (size / 6 - 0.5));
    // The line's values there.
    const double at_knee = kept * kKnee * whole_product + 0.05 * line.margin;
    const double at_top =
        std::min(whole_product + line.margin, line.gain * highest_sum + line.offset) -
        0.5 * line.margin;
    if (line.gain == 0 || at_knee <= 0 || at_top <= at_knee) return useless();
    const double first = kKnee * whole_product / at_knee;
    const double second = std::max(first, (1 - kKnee) * whole_product / (at_top - at_knee));
    return {static_cast<float>(first * line.gain), static_cast<float>(first * line.offset),
            static_cast<float>(first * line.margin), static_cast<float>(second * line.gain),
            static_cast<float>(second * (line.offset - at_knee) + kKnee * whole_product)};
  }

 private:
  // For signs that say nothing about this query.
  [[nodiscard]] Bound useless() const { return {0, longest_, longest_}; }

  size_t dims_;
  double deviations_;
  double magnitude_;
  float longest_;
  double whole_ = 0;
  double coarseness_;
};

void Target::assign(const Snapshot& snapshot, const float* rotated, double length, float deviations,
                    size_t kernels) {
  const Codec& codec = snapshot.codec();
  const size_t dims = codec.rotated_dim();
  metric_ = snapshot.metric();
  length_ = static_cast<float>(length);
  rotated_.resize(2 * dims);
  scale(metric_ == Metric::l2 ? 1 : unit_gain(length), rotated, dims, rotated_.data());
  float* query = std::copy_n(rotated_.data(), dims, &rotated_[dims]) - dims;
  centres_.assign(round_up(snapshot.centres->size(), 32), 0.0F);
  snapshot.centres->fill_table(query, centres_.data());
  codec.prepare(query, digits_);
  bound_panels(codec);
  for (std::vector<Bound>& bounds : sign_bounds_) bounds.clear();
  if (kernels == 0 || snapshot.layout().slice_count() == 0) return;
  const SignModel model(codec, query, deviations);
  bound_weights(model, query, snapshot.layout().slice_count());
  if (kernels > kCounts) bound_counts(model, query, counted_slices(snapshot.layout()));
}

void Target::bound_weights(const SignModel& model, const float* query, size_t units) {
  // With this step, the weights tell 95% of what the values themselves would.
  const auto step = static_cast<float>(
      0.65 * std::sqrt(energy(query, units * kUnit) / static_cast<double>(units * kUnit)));
  weights_.resize(units);
  double along = 0;
  double sum = 0;
  double squares = 0;
  for (size_t unit = 0; unit < units; ++unit) {
    const WeightTotals totals = round_to_weights(query + unit * kUnit, step, weights_[unit]);
    along += totals.along;
    sum += totals.sum;
    squares += totals.squares;
    sign_bounds_[kWeights].push_back(model.bound(along, squares, 2, sum / 2));
  }
}

void Target::bound_counts(const SignModel& model, const float* query, size_t units) {
  picks_.assign(query, units * kUnit);
  std::vector<Bound>& bounds = sign_bounds_[kCounts];
  for (const Picks::Totals& totals : picks_.totals()) {
    const size_t groups = bounds.size() + 1;
    const auto picks = static_cast<double>(groups * Picks::kGroup);
    const auto lost = static_cast<double>(size_t{1} << count_shift(groups));
    const Bound line = model.bound(totals.along, totals.squares + (lost * lost - 1) / 3, 2 * lost,
                                   (picks + 1 - lost) / (2 * lost));
    bounds.push_back(model.bend(line, totals.size, picks / lost));
  }
}

// A panel's sum leaves out the query's low digits, and the low bytes of wide levels. The
// Cauchy-Schwarz inequality bounds both.
void Target::bound_panels(const Codec& codec) {
  panel_bounds_.clear();
  for (size_t r = 0; r < codec.runs().size(); ++r) {
    const Run& run = codec.runs()[r];
    const RunQuery& digits = digits_[r];
    const double step = run.codebook->step;
    double margin = digits.length(1) * longest_levels(codec);
    if (run.format().wide()) {
      margin += 128 * digits.length(0) * 255 * step * std::sqrt(static_cast<double>(run.count));
    }
    // The last term covers the rounding of floats.
    margin += 1e-5 * 128 * digits.length(0) * longest_levels(codec);
    // A byte stands for the odd integer 2 * (byte - 128) + 1.
    const double unit = 128 * step * (run.format().wide() ? 256 : 1);
    panel_bounds_.push_back(
        {static_cast<float>(digits.gain() * 2 * unit),
         static_cast<float>(digits.gain() * (unit * digits.digit(0).sum + margin))});
  }
}

float Target::floor_for(float outer) const {
  constexpr float kLowest = -std::numeric_limits<float>::infinity();
  switch (metric_) {
    case Metric::cosine:
      return outer <= -1 ? kLowest : outer;
    case Metric::ip:
      if (length_ == 0) return outer > 0 ? 1 : kLowest;
      return outer / length_ * (outer > 0 ? 1 - 1e-6F : 1 + 1e-6F);
    default:
      return -outer / 2;
  }
}

}  // namespace rotaq::detail
