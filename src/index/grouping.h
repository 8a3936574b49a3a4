#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace rotaq::detail {

// The numbers below `count`, sorted stably by group_of(number), which is below `groups`.
struct Grouping {
  template <class GroupOf>
  Grouping(size_t count, size_t groups, const GroupOf& group_of)
      : starts(groups + 1), order(count) {
    for (size_t i = 0; i < count; ++i) ++starts[group_of(i) + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    std::vector<uint32_t> next = starts;
    for (uint32_t i = 0; i < count; ++i) order[next[group_of(i)]++] = i;
  }

  [[nodiscard]] std::span<const uint32_t> operator[](size_t group) const {
    return std::span(order).subspan(starts[group], starts[group + 1] - starts[group]);
  }
  template <class T>
  [[nodiscard]] std::vector<T> arrange(std::span<const T> items) const {
    std::vector<T> arranged(items.size());
    for (size_t i = 0; i < order.size(); ++i) arranged[i] = items[order[i]];
    return arranged;
  }

  std::vector<uint32_t> starts;
  std::vector<uint32_t> order;
};

}  // namespace rotaq::detail
