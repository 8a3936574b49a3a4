#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "kv/cell_block.h"
#include "kv/input.h"

namespace rotaq::detail {

// Where a token is to be written.
struct CellPlace {
  Page* page;
  size_t token;
};

// Writes token t of the keys and values to places[t].
void write_tokens(const PageFormat& format, const Input& keys, const Input& values,
                  std::span<const CellPlace> places);

// What a lane hands its old tokens to, and what it encodes them with.
struct Archive {
  std::vector<CellBlock> blocks;
  std::vector<float> query_energy;  // See `seal`.
};

// The exact recent tokens of one of a host's sequences, in order. Sequences have separate lanes so
// that a page holds neighbours, whose keys share a mean and which the same queries see.
class Lane {
 public:
  // `position` is that of its first token.
  Lane(const PageFormat& format, size_t position) : format_(&format), position_(position) {}

  // Whoever takes tokens out also removes the blocks that are left empty.
  [[nodiscard]] std::vector<CellBlock>& blocks() { return blocks_; }
  [[nodiscard]] const std::vector<CellBlock>& blocks() const { return blocks_; }
  [[nodiscard]] Cell last_cell() const { return blocks_.back().cell(blocks_.back().end() - 1); }

  CellPlace add(Cell cell);
  // Puts the tokens of an earlier part of the same sequence before its own.
  void continue_from(Lane earlier);
  // Copies the tokens into new exact pages, with no gaps and no turns.
  void repack();

  // Encodes the pages that have left the recent window.
  void settle(Archive& archive) { settle(archive, format_->options.exact_recent); }
  // Hands all tokens over. Those that do not fill a page stay exact.
  void close(Archive& archive);

 private:
  [[nodiscard]] size_t size() const;
  [[nodiscard]] CellBlock new_block(size_t capacity) const;
  void repack(size_t capacity);
  void settle(Archive& archive, size_t kept);

  const PageFormat* format_;
  size_t position_;  // That of the next token.
  std::vector<CellBlock> blocks_;
  std::shared_ptr<const Balance> balance_;
};

}  // namespace rotaq::detail
