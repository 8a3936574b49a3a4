#include "index/picks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "simd/floats.h"

namespace rotaq::detail {
namespace {

constexpr size_t kRanks = 64;
constexpr unsigned kMaxRepeats = 6;
constexpr unsigned kReciprocals[kMaxRepeats] = {4096, 1365, 819, 585, 455, 372};  // Of 1, 3, 5 ...
// Sizes are integers whose root mean square is this. Those under 0.6 of it are not worth their
// time.
constexpr float kUsualSize = 24;
constexpr unsigned kLeastSize = 14;

struct Entry {
  uint16_t coordinate;
  uint8_t bucket;  // The rank by size, after all positive ones if it is negative.
  uint8_t square;  // What it adds to the sum of w^2.
};

}  // namespace

void Picks::assign(const float* values, size_t count) {
  thread_local Buffer<int16_t> size_buffer;
  thread_local Buffer<Entry> entry_buffer;
  totals_.clear();
  const double usual = norm(values, count) / std::sqrt(static_cast<double>(count));
  if (usual < 1e-33) return;
  int16_t* sizes = at_least(size_buffer, count);
  round_to_words(kUsualSize / static_cast<float>(usual), values, count, sizes);

  // A Gaussian query has count * 9.6 / least entries, and there is no use for many more than fit.
  const size_t least = std::max<size_t>(kLeastSize, 9 * count / (kMaxGroups * kGroup));
  // Each round keeps those of the round before that are large enough to come once more.
  Entry* entries = at_least(entry_buffer, 2 * kMaxRepeats * count);
  Entry* end = entries;
  const auto offer = [&](uint16_t coordinate, unsigned square) {
    const unsigned size = std::abs(sizes[coordinate]) * kReciprocals[square / 2] >> 12;
    const size_t rank = kRanks - 1 - std::min<size_t>(size, kRanks - 1);
    *end = {coordinate, static_cast<uint8_t>(rank + (sizes[coordinate] < 0 ? kRanks : 0)),
            static_cast<uint8_t>(square)};
    end += size >= least ? 1 : 0;
  };
  for (size_t i = 0; i < count; ++i) offer(static_cast<uint16_t>(i), 1U);
  const Entry* earlier = entries;
  for (unsigned square = 3; square < 2 * kMaxRepeats; square += 2) {
    for (const Entry* last = end; earlier < last; ++earlier) offer(earlier->coordinate, square);
  }

  std::array<uint32_t, 2 * kRanks + 1> next{};
  for (const Entry* entry = entries; entry < end; ++entry) ++next[entry->bucket + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  const size_t negative = next[kRanks];
  const size_t groups =
      std::min(2 * std::min(negative, next.back() - negative) / kGroup, kMaxGroups);
  Entry* sorted = end;
  for (const Entry* entry = entries; entry < end; ++entry) sorted[next[entry->bucket]++] = *entry;

  picks_.resize(groups * kGroup);
  float along = 0;
  unsigned squares = 0;
  uint64_t firsts = 0;
  uint64_t thirds = 0;
  for (size_t group = 0; group < groups; ++group) {
    for (size_t i = 0; i < kGroup / 2; ++i) {
      const Entry& plus = sorted[group * kGroup / 2 + i];
      const Entry& minus = sorted[negative + group * kGroup / 2 + i];
      picks_[group * kGroup + i] = static_cast<uint16_t>(plus.coordinate * kSpacing);
      picks_[group * kGroup + kGroup / 2 + i] = static_cast<uint16_t>(minus.coordinate * kSpacing);
      along += values[plus.coordinate] - values[minus.coordinate];
      squares += plus.square + minus.square;
      const int64_t a = sizes[plus.coordinate];
      const int64_t b = -sizes[minus.coordinate];
      firsts += a + b;
      thirds += a * a * a + b * b * b;
    }
    totals_.push_back(
        {along, static_cast<float>(squares),
         static_cast<float>(thirds) / static_cast<float>(firsts) / (kUsualSize * kUsualSize)});
  }
}

}  // namespace rotaq::detail
