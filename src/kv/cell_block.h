#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "kv/cell_set.h"
#include "kv/page.h"
#include "kv/turn.h"

namespace rotaq::detail {

// Calls body(t) for each bit t that is set, from the lowest.
template <class Body>
void each_bit(uint64_t bits, const Body& body) {
  for (; bits != 0; bits &= bits - 1) body(static_cast<size_t>(std::countr_zero(bits)));
}

// The tokens of a page that still stand for a cell. Blocks may share a page.
class CellBlock {
 public:
  explicit CellBlock(std::shared_ptr<Page> page) : page(std::move(page)) {}

  [[nodiscard]] size_t size() const { return std::popcount(live); }
  // The first token after the live ones.
  [[nodiscard]] size_t end() const { return std::bit_width(live); }
  [[nodiscard]] Cell cell(size_t token) const { return cells_[token]; }

  // Gives the token at end() to `cell`.
  void add(Cell cell) {
    const size_t token = end();
    consecutive_ = token == 0 || (consecutive_ && cell == cells_[0] + token);
    low_ = token == 0 ? cell : std::min(low_, cell);
    high_ = token == 0 ? cell : std::max(high_, cell);
    cells_[token] = cell;
    live |= uint64_t{1} << token;
  }

  // The live tokens whose cells are in `set`.
  [[nodiscard]] uint64_t among(const CellSet& set) const {
    if (!set.may_have(low_, high_)) return 0;
    if (consecutive_) return set.from(cells_[0]) & live;
    uint64_t bits = 0;
    each_bit(live, [&](size_t t) { bits |= static_cast<uint64_t>(set.has(cells_[t])) << t; });
    return bits;
  }

  std::shared_ptr<Page> page;
  std::shared_ptr<const Turn> turn;  // Null unless the tokens have moved.
  uint64_t live = 0;
  bool opening = false;  // Whether these are the first tokens of a sequence, which stay exact.

 private:
  bool consecutive_ = true;
  Cell low_ = 0;
  Cell high_ = 0;
  std::array<Cell, kPageTokens> cells_{};
};

// Reads one head of a block's page, to its capacity. Keys are read where they have moved to.
inline void read_block(const PageFormat& format, const CellBlock& block, Side side, size_t head,
                       Strided<float> rows) {
  if (side == Side::values) return format.read_values(*block.page, head, rows);
  format.read_keys(*block.page, head, rows);
  if (!block.turn) return;
  std::array<float, kMaxHeadDim> key;  // NOLINT(*-member-init): written before it is read.
  for (size_t token = 0; token < block.page->capacity; ++token) {
    std::copy_n(rows[token], format.keys.dim(), key.begin());
    block.turn->turn_key(key.data(), rows[token]);
  }
}

}  // namespace rotaq::detail
