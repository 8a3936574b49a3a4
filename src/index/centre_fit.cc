#include "index/centre_fit.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/parallel.h"
#include "codec/intake.h"
#include "index/rewrite.h"
#include "simd/floats.h"

namespace rotaq::detail {
namespace {

constexpr uint64_t kFirstFit = 32;
constexpr uint64_t kSecondFit = 256;

// Centres may take some 1.2% of the codes' bytes, and more below two bits, where they gain most.
// Past 120 of them, each slows searches by about as much as it helps, so more come only slowly,
// which still lets them follow data that drifts.
size_t centre_budget(uint64_t rows, double bits) {
  if (rows < kSecondFit) return 3;
  const auto by_bytes =
      static_cast<size_t>(static_cast<double>(rows) * std::max(bits, 4 / bits) / 1400);
  return std::min({4 + by_bytes, 120 + static_cast<size_t>(rows >> 14), kMaxCentres / 16});
}

// The centres that rows have left. Giving their numbers to new ones lets an index whose rows are
// replaced follow its data without growing.
std::vector<uint16_t> unused_centres(const Snapshot& snapshot) {
  if (snapshot.size() >= snapshot.rows_encoded) return {};
  std::vector<uint8_t> used(snapshot.centres->size());
  for (const Segment& segment : snapshot.segments) {
    for (size_t row = 0; row < segment.rows; ++row) {
      if (segment.is_live(row)) used[snapshot.layout().centre(segment.blocks->read(), row)] = 1;
    }
  }
  std::vector<uint16_t> unused;
  for (size_t centre = 1; centre < used.size(); ++centre) {
    if (used[centre] == 0) unused.push_back(static_cast<uint16_t>(centre));
  }
  return unused;
}

std::vector<Place> newest_places(const Snapshot& snapshot, size_t wanted) {
  std::vector<Place> places;
  for (auto s = static_cast<uint32_t>(snapshot.segments.size()); s-- > 0;) {
    const Segment& segment = snapshot.segments[s];
    for (auto row = static_cast<uint32_t>(segment.rows); row-- > 0 && places.size() < wanted;) {
      if (segment.is_live(row)) places.push_back({s, row});
    }
  }
  return places;
}

// The newest rows, as the centres' router sees them.
class Window {
 public:
  Window(const Snapshot& snapshot, size_t wanted)
      : snapshot_(snapshot), places_(newest_places(snapshot, wanted)) {}

  [[nodiscard]] size_t size() const { return places_.size(); }

  // Calls use(i, row) with the first `dims` coordinates of each of these rows.
  template <class Use>
  void decode(std::span<const Place> places, size_t dims, RowDecoder& decoder,
              const Use& use) const {
    const double share =
        static_cast<double>(dims) / static_cast<double>(snapshot_.codec().rotated_dim());
    for (size_t first = 0; first < places.size(); first += kEncodeRows) {
      const size_t count = std::min(kEncodeRows, places.size() - first);
      const Strided<float> rows = decoder.rows(places.subspan(first, count), dims);
      for (size_t r = 0; r < count; ++r) {
        if (snapshot_.metric() == Metric::ip) {
          scale(unit_gain(norm(rows[r], dims) / std::sqrt(share)), rows[r], dims, rows[r]);
        }
        use(first + r, rows[r]);
      }
    }
  }

  [[nodiscard]] std::span<const Place> places() const { return places_; }

 private:
  const Snapshot& snapshot_;
  std::vector<Place> places_;
};

// The median of each coordinate, which one wild row does not move.
std::vector<float> median_row(const Snapshot& snapshot, const Window& window) {
  const size_t dims = snapshot.codec().rotated_dim();
  const size_t count = std::min<size_t>(window.size(), 15);
  Buffer<float> columns(dims * count);
  RowDecoder decoder(snapshot);
  window.decode(window.places().first(count), dims, decoder, [&](size_t r, const float* row) {
    for (size_t i = 0; i < dims; ++i) columns[i * count + r] = row[i];
  });
  std::vector<float> median(dims);
  for (size_t i = 0; i < dims; ++i) {
    float* column = &columns[i * count];
    std::nth_element(column, column + count / 2, column + count);
    median[i] = column[count / 2];
  }
  return median;
}

// k-means on the window's first coordinates, in which the existing centres compete but stay fixed.
class Proposal {
 public:
  Proposal(const Snapshot& snapshot, const Window& window)
      : centres_(*snapshot.centres),
        dims_(centres_.route_dims()),
        rows_(window.size() * dims_),
        old_(window.size()),
        new_(window.size()) {
    bytes_.resize(window.size(), dims_);
    parallel_ranges(
        window.size(), kRange, [&] { return RowDecoder(snapshot); },
        [&](size_t first, size_t count, RowDecoder& decoder) {
          window.decode(window.places().subspan(first, count), dims_, decoder,
                        [&](size_t r, const float* values) {
                          std::copy_n(values, dims_, row(first + r));
                          bytes_.set(first + r, 1, values, centres_.anchor());
                        });
          centres_.router().nearest(bytes_, first, count, &old_[first]);
        });
  }

  // Up to `wanted` groups of the window's rows, each nearer to its mean than to any centre.
  std::vector<std::vector<uint32_t>> groups(size_t wanted) {
    // A single row is a poor centre for any other, so seeds only lean towards one.
    const size_t seeds = std::min({kPanelRows, 4 * wanted + 4, old_.size()});
    Buffer<float> points(seeds * dims_);
    std::vector<std::vector<uint32_t>> groups(1, std::vector<uint32_t>(old_.size()));
    std::iota(groups[0].begin(), groups[0].end(), 0);
    mean(groups[0], points.data());
    for (size_t s = 1; s < seeds; ++s) {
      const size_t r = s * old_.size() / seeds;
      centres_.position(old_centre(r), dims_, &points[s * dims_]);
      combine(0.75F, &points[s * dims_], 0.25F, row(r), dims_, &points[s * dims_]);
    }
    groups = assign(points, seeds, 2 * wanted);
    for (int step = 0; step < 2 && !groups.empty(); ++step) {
      for (size_t g = 0; g < groups.size(); ++g) mean(groups[g], &points[g * dims_]);
      groups = assign(points, groups.size(), wanted);
    }
    return groups;
  }

  [[nodiscard]] size_t old_centre(size_t r) const { return old_[r].point + 1; }

 private:
  static constexpr size_t kRange = 96;

  float* row(size_t r) { return &rows_[r * dims_]; }

  void mean(const std::vector<uint32_t>& members, float* out) {
    std::fill_n(out, dims_, 0.0F);
    const float share = 1.0F / static_cast<float>(members.size());
    for (const uint32_t r : members) combine(1, out, share, row(r), dims_, out);
  }

  // The rows that each point wins, for the `keep` points that gain the most.
  std::vector<std::vector<uint32_t>> assign(const Buffer<float>& points, size_t count,
                                            size_t keep) {
    const Router router({points.data(), dims_}, count, dims_, centres_.anchor());
    parallel_ranges(old_.size(), 4 * kRange, [&](size_t first, size_t rows) {
      router.nearest(bytes_, first, rows, &new_[first]);
    });
    std::vector<std::pair<double, std::vector<uint32_t>>> won(count);
    for (uint32_t r = 0; r < old_.size(); ++r) {
      if (!(new_[r].closeness > old_[r].closeness)) continue;
      won[new_[r].point].first += double{new_[r].closeness} - old_[r].closeness;
      won[new_[r].point].second.push_back(r);
    }
    std::ranges::stable_sort(won, std::greater(), [](const auto& entry) { return entry.first; });
    std::vector<std::vector<uint32_t>> groups;
    for (auto& [gain, members] : won) {
      if (members.size() > 1 && groups.size() < keep) groups.push_back(std::move(members));
    }
    return groups;
  }

  const Centres& centres_;
  size_t dims_;
  Buffer<float> rows_;
  ByteRows bytes_;
  std::vector<Nearest> old_;
  std::vector<Nearest> new_;
};

// Writes a group's mean, and returns whether it beats the members' old centres even when each
// member is left out of it. That keeps noise from passing for structure.
bool earns_centre(const Snapshot& snapshot, const Window& window, const Proposal& proposal,
                  std::span<const uint32_t> members, RowDecoder& decoder, float* mean) {
  constexpr size_t kEnough = 256;
  members = members.first(std::min(members.size(), kEnough));
  const size_t dims = snapshot.codec().rotated_dim();
  std::vector<Place> places;
  for (const uint32_t r : members) places.push_back(window.places()[r]);
  std::vector<float> difference(dims);
  double from_old = 0;
  double from_mean = 0;
  std::fill_n(mean, dims, 0.0F);
  window.decode(places, dims, decoder, [&](size_t i, const float* row) {
    snapshot.centres->position(proposal.old_centre(members[i]), dims, difference.data());
    combine(1, row, -1, difference.data(), dims, difference.data());
    from_old += double{dot(difference.data(), difference.data(), dims)};
    // Welford's running mean and sum of squares.
    const float share = 1.0F / static_cast<float>(i + 1);
    combine(1, row, -1, mean, dims, difference.data());
    from_mean += double{dot(difference.data(), difference.data(), dims)} * (1 - share);
    combine(1, mean, share, difference.data(), dims, mean);
  });
  const auto count = static_cast<double>(members.size());
  return from_mean * count * count < from_old * (count - 1) * (count - 1);
}

void move_anchor(Snapshot& snapshot, const float* anchor) {
  auto centres = std::make_shared<Centres>(*snapshot.centres);
  centres->set_anchor(anchor);
  if (centres->affine()) {
    for (uint32_t s = 0; s < snapshot.segments.size(); ++s) {
      snapshot.segments[s] = rebase(snapshot, s, *centres, {});
    }
  }
  snapshot.centres = std::move(centres);
}

}  // namespace

uint64_t next_fit(const Snapshot& snapshot) {
  const uint64_t rows_encoded = snapshot.rows_encoded;
  if (rows_encoded < kFirstFit) return kFirstFit;
  const uint64_t step =
      std::clamp<uint64_t>(std::bit_floor(snapshot.size()) / 2, kSecondFit, 32768);
  return (rows_encoded / step + 1) * step;
}

size_t rows_awaiting_fit(const Snapshot& snapshot) {
  if (!snapshot.schema->options.center) return 0;
  return kFitRows - std::min<uint64_t>(kFitRows, next_fit(snapshot) - snapshot.rows_encoded);
}

void found_centres(Snapshot& snapshot, const float* row) {
  move_anchor(snapshot, row);
  auto centres = std::make_shared<Centres>(*snapshot.centres);
  centres->add({row, 0}, 1);
  snapshot.centres = std::move(centres);
}

void fit_centres(Snapshot& snapshot) {
  const uint64_t rows = snapshot.rows_encoded;
  const size_t wanted = std::clamp<size_t>(rows / 3, 1024, kFitRows);
  if (rows <= kSecondFit) {
    move_anchor(snapshot, median_row(snapshot, Window(snapshot, wanted)).data());
  }
  const size_t budget = centre_budget(snapshot.size(), snapshot.schema->options.bits);
  const std::vector<uint16_t> unused = unused_centres(snapshot);
  const size_t used = snapshot.centres->size() - unused.size();
  if (budget <= used) return;

  const Window window(snapshot, wanted);
  Proposal proposal(snapshot, window);
  const auto groups = proposal.groups(budget - used);
  const size_t dims = snapshot.codec().rotated_dim();
  Buffer<float> means(groups.size() * dims);
  std::vector<uint8_t> earned(groups.size());
  parallel_for(
      groups.size(), [&] { return RowDecoder(snapshot); },
      [&](size_t g, RowDecoder& decoder) {
        earned[g] = earns_centre(snapshot, window, proposal, groups[g], decoder, &means[g * dims]);
      });
  size_t kept = 0;
  for (size_t g = 0; g < groups.size(); ++g) {
    if (earned[g] != 0) std::memmove(&means[kept++ * dims], &means[g * dims], dims * sizeof(float));
  }
  if (kept == 0) return;
  auto centres = std::make_shared<Centres>(*snapshot.centres);
  centres->add({means.data(), dims}, kept, unused);
  snapshot.centres = std::move(centres);
}

}  // namespace rotaq::detail
