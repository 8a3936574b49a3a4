#include "kv/cell_set.h"

#include <algorithm>
#include <bit>

#include "base/bytes.h"
#include "base/memory.h"

namespace rotaq::detail {

CellSet::CellSet(std::span<const Cell> cells) {
  if (cells.empty()) return;
  const auto [low, high] = std::ranges::minmax(cells);
  first_ = low / 64;
  words_.resize(high / 64 + 1 - first_);
  for (const Cell cell : cells) words_[cell / 64 - first_] |= uint64_t{1} << cell % 64;
}

CellSet CellSet::of_mask(const Rows& mask, size_t row) {
  constexpr uint64_t kMinusInfinity = 0xFC00;
  constexpr uint64_t kLanes = 0x0001000100010001;
  const auto* halves = static_cast<const uint16_t*>(mask.row(row));
  CellSet set;
  set.words_.resize(ceil_div(mask.dim, 64));
  uint64_t strange = 0;
  // The bits of the cells that are seen, for up to four of them.
  const auto seen = [&](uint64_t four) {
    const uint64_t hidden = four >> 15 & kLanes;
    strange |= four ^ hidden * kMinusInfinity;
    return (hidden ^ kLanes) * 0x1000200040008000 >> 60;  // The product gathers them at the top.
  };
  size_t cell = 0;
  for (; cell + 64 <= mask.dim; cell += 64) {
    uint64_t bits = 0;
#pragma GCC unroll 16
    for (size_t i = 0; i < 64; i += 4)
      bits |= seen(load_unaligned<uint64_t>(halves + cell + i)) << i;
    set.words_[cell / 64] = bits;
  }
  for (; cell < mask.dim; ++cell) set.words_.back() |= (seen(halves[cell]) & 1) << cell % 64;
  require(strange == 0, "the attention mask adds a bias to the logits");
  return set;
}

size_t CellSet::size() const {
  size_t count = 0;
  for (const uint64_t bits : words_) count += std::popcount(bits);
  return count;
}

bool CellSet::meets(const CellSet& other) const {
  for (size_t i = 0; i < words_.size(); ++i) {
    if ((words_[i] & other.word(first_ + i)) != 0) return true;
  }
  return false;
}

void CellSet::join(const CellSet& other) {
  if (other.first_ < first_) {
    words_.insert(words_.begin(), first_ - other.first_, 0);
    first_ = other.first_;
  }
  words_.resize(std::max(words_.size(), other.first_ + other.words_.size() - first_));
  for (size_t i = 0; i < other.words_.size(); ++i) {
    words_[other.first_ + i - first_] |= other.words_[i];
  }
}

}  // namespace rotaq::detail
