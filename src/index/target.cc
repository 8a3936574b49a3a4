#include "index/target.h"

#include <algorithm>
#include <cmath>
#include <limits>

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

void Target::assign(const Snapshot& snapshot, const float* rotated, double length,
                    float deviations) {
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
  if (snapshot.layout().slice_count() > 0) bound_signs(snapshot, query, deviations);
}

// After the rotation, a row's coordinates and the query's are jointly Gaussian. Let S be the sum of
// the query's first coordinates times the levels' signs, E those coordinates' energy, and W the sum
// of q^2 E[level^2] over all. Then S W / (E E|level|) estimates <query, levels> without bias at any
// correlation, and its error has at most the variance below.
void Target::bound_signs(const Snapshot& snapshot, const float* query, float deviations) {
  const Codec& codec = snapshot.codec();
  const size_t units = snapshot.layout().slice_count();
  sign_tables_.resize(units * kTableBytesPerUnit);
  const double table_gain = fill_sign_tables(query, units, sign_tables_.data());
  double whole = 0;
  for (const Run& run : codec.runs()) {
    whole += energy(query + run.first, run.count) * run.codebook->mean_square;
  }
  const double longest = norm(query, codec.rotated_dim()) * longest_levels(codec);

  sign_bounds_.assign(units, {0, static_cast<float>(longest), static_cast<float>(longest)});
  double read = 0;
  for (size_t unit = 0; unit < units && table_gain > 0; ++unit) {
    read += energy(query + unit * kUnit, kUnit);
    const double gain = whole / (read * codec.runs().front().codebook->mean_magnitude);
    const auto lookups = static_cast<double>((unit + 1) * kUnit) / 4;
    const double rounding = lookups / (12 * table_gain * table_gain);
    const double margin = deviations * std::sqrt(gain * gain * (read + rounding) - whole);
    if (!(margin < 4 * longest)) continue;  // These signs say nothing about this query.
    sign_bounds_[unit] = {static_cast<float>(gain / table_gain),
                          static_cast<float>(margin - gain / table_gain * kTableMiddle * lookups),
                          static_cast<float>(margin)};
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

float Target::outer_score(float score) const {
  switch (metric_) {
    case Metric::cosine:
      return std::clamp(score, -1.0F, 1.0F);
    case Metric::ip:
      return score * length_;
    default:
      return std::max(0.0F, -2 * score);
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
