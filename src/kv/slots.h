#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/check.h"
#include "kv/page.h"

namespace rotaq::detail {

// The pages of one cache, in order: exact first tokens, coded pages, exact recent ones. A token is
// encoded once: cropping into a coded page only shortens it, and the next token starts a new page.
// A page may be in the host's memory or a device's, and says whether it is `coded` and its
// `capacity`.
template <class AnyPage>
class Slots {
 public:
  explicit Slots(std::shared_ptr<const PageFormat> format, size_t start = 0,
                 std::vector<SlotOf<AnyPage>> slots = {})
      : format_(std::move(format)), slots_(std::move(slots)), start_(start) {}

  [[nodiscard]] const PageFormat& format() const { return *format_; }
  [[nodiscard]] std::span<const SlotOf<AnyPage>> slots() const { return slots_; }
  [[nodiscard]] size_t start() const { return start_; }
  [[nodiscard]] size_t size() const { return slots_.empty() ? start_ : slots_.back().end(); }

  // Whether a page would have left the recent window after this many more tokens.
  [[nodiscard]] bool may_seal_after(size_t tokens) const {
    const size_t index = first_recent();
    const size_t first = index < slots_.size() ? slots_[index].first : size();
    return size() + tokens >= first + kPageTokens + format_->options.exact_recent;
  }

  // Throws unless `tokens` is from start() to size().
  void crop(size_t tokens) {
    require(tokens <= size(), "KVCache.crop: cannot keep ", tokens, " tokens of ", size());
    require(tokens >= start_, "KVCache.crop: cannot keep ", tokens, " tokens, since those before ",
            start_, " are forgotten");
    while (!slots_.empty() && slots_.back().first >= tokens) slots_.pop_back();
    if (!slots_.empty()) slots_.back().count = tokens - slots_.back().first;
  }

  void forget(size_t position) {
    require(position <= size(), "KVCache.forget: position ", position, " is past the cache's ",
            size(), " tokens");
    const auto kept = std::ranges::partition_point(
        slots_, [&](const auto& slot) { return slot.end() <= position; });
    if (kept == slots_.begin()) return;
    start_ = std::prev(kept)->end();
    slots_.erase(slots_.begin(), kept);
  }

 protected:
  // The first slot that is exact and not among the first tokens, or the number of slots.
  [[nodiscard]] size_t first_recent() const {
    const auto settled = [&](const auto& slot) {
      return slot.page->coded || slot.first < format_->options.exact_first;
    };
    return std::ranges::partition_point(slots_, settled) - slots_.begin();
  }

  // Whether the next token goes into the last page.
  [[nodiscard]] bool has_room() const {
    return !slots_.empty() && !slots_.back().page->coded &&
           slots_.back().count < slots_.back().page->capacity;
  }

  std::shared_ptr<const PageFormat> format_;
  std::vector<SlotOf<AnyPage>> slots_;
  size_t start_;
};

}  // namespace rotaq::detail
