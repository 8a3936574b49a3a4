#pragma once

#include <memory>
#include <span>

#include "kv/page.h"

namespace rotaq::detail {

// The range of a Balance's factors.
inline constexpr float kMaxFactor = 16;

// Encodes a full exact page. It shares the balance of the coded page before it, `earlier`, unless
// there is none or that is old. `query_energy` is the recent queries' squares by head and channel,
// in any unit; it is empty if no query has been seen.
std::shared_ptr<Page> seal(const PageFormat& format, const Slot& exact,
                           std::shared_ptr<const Balance> earlier,
                           std::span<const float> query_energy);

}  // namespace rotaq::detail
