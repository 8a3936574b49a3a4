#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "rotaq/rows.h"

namespace rotaq::detail {

// The number of a place in which a host keeps one token.
using Cell = uint32_t;

class CellSet {
 public:
  CellSet() = default;
  explicit CellSet(std::span<const Cell> cells);
  // The cells that a query sees. Its row of the mask is float16: zero for those, and minus infinity
  // for the others. Anything else throws.
  static CellSet of_mask(const Rows& mask, size_t row);

  [[nodiscard]] bool has(Cell cell) const { return (word(cell / 64) >> cell % 64 & 1) != 0; }
  // Bit i says whether it has `first` + i.
  [[nodiscard]] uint64_t from(Cell first) const {
    return word(first / 64) >> first % 64 | word(first / 64 + 1) << 1 << (63 - first % 64);
  }
  // False only if it has none from `low` to `high`.
  [[nodiscard]] bool may_have(Cell low, Cell high) const {
    return high / 64 >= first_ && low / 64 < first_ + words_.size();
  }
  [[nodiscard]] size_t size() const;
  [[nodiscard]] bool meets(const CellSet& other) const;
  void join(const CellSet& other);

 private:
  [[nodiscard]] uint64_t word(size_t index) const {
    return index - first_ < words_.size() ? words_[index - first_] : 0;
  }

  size_t first_ = 0;  // The words before this one are zero, and not stored.
  std::vector<uint64_t> words_;
};

}  // namespace rotaq::detail
