#include "index/probe.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "simd/floats.h"

namespace rotaq::detail {

void Probe::reset(std::span<const float> promises, double effort) {
  promises_ = promises;
  effort_ = effort;
  visited_.clear();
  least_ = std::numeric_limits<float>::infinity();
}

// The geometric mean of the ranks of the cells that hold the best rows. The worst rank would say
// far less: it is mostly chance.
double Probe::usual_rank(const CellMap& cells, const Best& best) const {
  const std::vector<Hit>& hits = best.hits();
  double product = 1;
  size_t count = 0;
  for (size_t i = 0; i < hits.size(); i += ceil_div(hits.size(), 32)) {
    if (hits[i].place.segment >= cells.segments()) continue;
    const float promise = promises_[cells.cell_of(hits[i].place)];
    product *= static_cast<double>(count_at_least(visited_.data(), visited_.size(), promise));
    ++count;
  }
  return count == 0 ? 1 : std::pow(product, 1 / static_cast<double>(count));
}

// On embeddings, the last 0.2% of neighbours lie in cells far down the order, hence these numbers.
double Probe::wanted(const CellMap& cells, const Best& best) const {
  constexpr double kPatience = 120;
  constexpr double kLeastShare = 0.35;
  const auto all = static_cast<double>(cells.size());
  // A search that has few hits has nothing to judge by.
  if (cells.tiled() || (!best.full() && best.capacity() <= kMaxResults)) return all;
  if (best.hits().size() < kMinHits) return effort_ * all;
  return effort_ * std::max(kLeastShare * all, kPatience * usual_rank(cells, best));
}

std::span<const uint32_t> Probe::next(const CellMap& cells, const Best& best) {
  const auto visited = static_cast<double>(visited_.size());
  const auto all = static_cast<double>(cells.size());
  const double goal = wanted(cells, best);
  // Each round costs time, but raises the threshold for the next. One for a few cells does not pay.
  double total = std::min(goal, all);
  if (visited == 0) {
    total = static_cast<double>(2 * cells.segments());
  } else if (visited >= (goal < all ? 0.85 * goal : all)) {
    return {};
  } else {
    constexpr double kGrowth = 20;
    const double rounds = std::ceil(std::log(total / visited) / std::log(kGrowth));
    total = visited * std::pow(total / visited, 1 / rounds);
  }
  caution_ = cells.tiled() ? 0 : std::log(2 * goal / (visited + total)) / 2 - 0.5;

  const float bar = total + 1 > all ? -std::numeric_limits<float>::infinity()
                                    : bar_for(promises_, static_cast<size_t>(std::ceil(total)));
  chosen_.resize(promises_.size());
  chosen_.resize(list_between(promises_.data(), promises_.size(), bar, least_, chosen_.data()));
  for (const uint32_t cell : chosen_) visited_.push_back(promises_[cell]);
  least_ = bar;
  return chosen_;
}

}  // namespace rotaq::detail
