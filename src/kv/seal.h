#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "kv/input.h"
#include "kv/page.h"

namespace rotaq::detail {

// The range of a Balance's factors.
inline constexpr float kMaxFactor = 16;
// A typical key's squared distance from the mean is at most this many times the median.
inline constexpr float kTypicalSquare = 16;
// Added to each channel's share of the energy.
inline constexpr double kEnergyFloor = 0.1;
// The weight of a new token in the queries' energy, which so remembers about 512.
inline constexpr float kEnergyRate = 1.0F / 512;

// Whether the balance made at position `made` is too old for the page at `position`. It is renewed
// often while the sequence is young, and then every 2048 tokens.
constexpr bool is_old(size_t made, size_t position) {
  return position - made >= std::min<size_t>(2048, 3 * made + 256);
}

// Adds these queries to `query_energy`, all or none.
void observe_queries(const PageFormat& format, const Input& queries,
                     std::vector<float>& query_energy);

// Encodes a full exact page. It shares the balance of the coded page before it, `earlier`, unless
// there is none or that is old. `query_energy` is the recent queries' squares by head and channel,
// in any unit; it is empty if no query has been seen.
std::shared_ptr<Page> seal(const PageFormat& format, const Slot& exact,
                           std::shared_ptr<const Balance> earlier,
                           std::span<const float> query_energy);

// The same with given means, by head and channel, and a given balance. If they are those of the
// page that these tokens were decoded from, the tokens get their old codes, and no new error.
std::shared_ptr<Page> reseal(const PageFormat& format, const Page& exact,
                             std::span<const Bfloat> means, std::shared_ptr<const Balance> balance);

}  // namespace rotaq::detail
