#include "kv/lane.h"

#include <algorithm>
#include <array>

#include "base/parallel.h"
#include "kv/seal.h"

namespace rotaq::detail {
namespace {

// Dropped drafts leave pages with gaps. More than this many pages' worth are squeezed out.
constexpr size_t kSpareBlocks = 3;

}  // namespace

void write_tokens(const PageFormat& format, const Input& keys, const Input& values,
                  std::span<const CellPlace> places) {
  constexpr size_t kVectorsPerTask = 64;
  const size_t step = ceil_div(kVectorsPerTask, std::max<size_t>(places.size(), 1));
  parallel_ranges(format.heads, step, [&](size_t first, size_t count) {
    std::array<float, kMaxHeadDim> key;    // NOLINT(*-member-init): written before it is read.
    std::array<float, kMaxHeadDim> value;  // NOLINT(*-member-init)
    for (size_t head = first; head < first + count; ++head) {
      for (size_t t = 0; t < places.size(); ++t) {
        keys.read(head, t, key.data());
        values.read(head, t, value.data());
        format.write(key.data(), value.data(), *places[t].page, head, places[t].token);
      }
    }
  });
}

size_t Lane::size() const {
  size_t count = 0;
  for (const CellBlock& block : blocks_) count += block.size();
  return count;
}

CellBlock Lane::new_block(size_t capacity) const {
  return CellBlock(
      std::make_shared<Page>(false, capacity, format_->exact_head_bytes(capacity), format_->heads));
}

CellPlace Lane::add(Cell cell) {
  if (blocks_.empty() || blocks_.back().end() == blocks_.back().page->capacity) {
    blocks_.push_back(new_block(format_->capacity_at(position_)));
    blocks_.back().opening = position_ < format_->options.exact_first;
  }
  CellBlock& block = blocks_.back();
  if (block.page.use_count() > 1) block.page = std::make_shared<Page>(*block.page);
  const CellPlace place{block.page.get(), block.end()};
  block.add(cell);
  ++position_;
  return place;
}

void Lane::continue_from(Lane earlier) {
  blocks_.insert(blocks_.begin(), std::move_iterator(earlier.blocks_.begin()),
                 std::move_iterator(earlier.blocks_.end()));
  if (!balance_) balance_ = std::move(earlier.balance_);
}

void Lane::repack() { repack(kPageTokens); }

void Lane::repack(size_t capacity) {
  std::vector<CellBlock> packed;
  std::vector<CellPlace> places;
  for (const CellBlock& block : blocks_) {
    each_bit(block.live, [&](size_t token) {
      if (places.size() % capacity == 0) packed.push_back(new_block(capacity));
      places.push_back({packed.back().page.get(), packed.back().end()});
      packed.back().add(block.cell(token));
    });
  }
  parallel_for(format_->heads, [&](size_t head) {
    std::vector<float> page(kPageTokens * (format_->keys.dim() + format_->values.dim()));
    const Strided<float> keys{page.data(), format_->keys.dim()};
    const Strided<float> values{keys[kPageTokens], format_->values.dim()};
    const CellPlace* place = places.data();
    for (const CellBlock& block : blocks_) {
      read_block(*format_, block, Side::keys, head, keys);
      read_block(*format_, block, Side::values, head, values);
      each_bit(block.live, [&](size_t token) {
        format_->write(keys[token], values[token], *place->page, head, place->token);
        ++place;
      });
    }
  });
  blocks_ = std::move(packed);
}

void Lane::settle(Archive& archive, size_t kept) {
  const auto hand_over = [&](CellBlock block) {
    archive.blocks.push_back(std::move(block));
    blocks_.erase(blocks_.begin());
  };
  while (blocks_.size() > 1 && blocks_.front().opening) hand_over(blocks_.front());
  if (blocks_.size() > size() / kPageTokens + kSpareBlocks) repack();
  for (size_t count = size(); count >= kPageTokens + kept; count -= kPageTokens) {
    if (blocks_.front().size() < kPageTokens) repack();
    CellBlock block = blocks_.front();
    const Slot exact{block.page, position_ - std::min(count, position_), kPageTokens};
    block.page = seal(*format_, exact, balance_, archive.query_energy);
    balance_ = block.page->balance;
    hand_over(std::move(block));
  }
}

void Lane::close(Archive& archive) {
  settle(archive, 0);
  if (blocks_.empty()) return;
  repack(size());
  archive.blocks.push_back(std::move(blocks_.front()));
  blocks_.clear();
}

}  // namespace rotaq::detail
