#include "kv/cell_cache.h"

#include <algorithm>
#include <map>

#include "base/check.h"
#include "kv/seal.h"
#include "kv/tiles.h"

namespace rotaq::detail {
namespace {

// As many sequences as llama.cpp can have. A lane that has waited longer than all these is closed.
constexpr size_t kMaxLanes = 256;
// Nearly empty pages are merged when there are this many, at the cost of encoding them again.
constexpr size_t kMaxSparseBlocks = 64;
// A long prompt's last queries tell enough about its channels.
constexpr size_t kObservedQueries = 128;
// The host's threads are awake and waiting, so little work is worth sharing.
constexpr size_t kSmallHostWork = size_t{1} << 16;

bool is_sparse(const CellBlock& block) { return 4 * block.size() < block.page->capacity; }

}  // namespace

size_t CellCache::size() const {
  size_t count = 0;
  each_list(*this, [&](const std::vector<CellBlock>& blocks) {
    for (const CellBlock& block : blocks) count += block.size();
  });
  return count;
}

size_t CellCache::bytes(std::unordered_set<const void*>& counted) const {
  Tally tally{counted,
              lanes_.capacity() * sizeof(Lane) + archive_.query_energy.size() * sizeof(float)};
  tally.add(format_);
  each_list(*this, [&](const std::vector<CellBlock>& blocks) {
    tally.bytes += blocks.capacity() * sizeof(CellBlock);
    for (const CellBlock& block : blocks) {
      tally.add(block.page);
      if (block.turn) tally.add(block.turn, block.turn->channels.size() * sizeof(Turn::Channel));
    }
  });
  return tally.bytes;
}

void CellCache::erase(const CellSet& cells) {
  each_list(*this, [&](std::vector<CellBlock>& blocks) {
    for (CellBlock& block : blocks) block.live &= ~block.among(cells);
    std::erase_if(blocks, [](const CellBlock& block) { return block.live == 0; });
  });
  std::erase_if(lanes_, [](const Lane& lane) { return lane.blocks().empty(); });
}

void CellCache::replace(std::span<const Cell> cells, const Input& keys, const Input& values,
                        const std::function<void()>& fill) {
  const CellSet written(cells);
  erase(written);
  require(written.size() == cells.size(), keys.operation, ": a cell is written twice at once");
  keys.check_shape(format_->heads, cells.size(), format_->keys.dim());
  values.check_shape(format_->heads, cells.size(), format_->values.dim());
  try {
    fill();
    settle();
  } catch (...) {
    erase(written);
    throw;
  }
}

Lane& CellCache::lane_for(const CellSet& seen) {
  const auto continued = [&](const Lane& lane) { return seen.has(lane.last_cell()); };
  const auto newest = std::find_if(lanes_.rbegin(), lanes_.rend(), continued);
  if (newest == lanes_.rend()) {
    return lanes_.emplace_back(*format_, std::max<size_t>(seen.size(), 1) - 1);
  }
  std::rotate(newest.base() - 1, newest.base(), lanes_.end());
  // A lane was left behind while a dropped suffix hid its end, and now that is overwritten.
  for (size_t i = lanes_.size() - 1; i-- > 0;) {
    if (!continued(lanes_[i])) continue;
    lanes_.back().continue_from(std::move(lanes_[i]));
    lanes_.erase(lanes_.begin() + static_cast<ptrdiff_t>(i));
  }
  return lanes_.back();
}

void CellCache::extend(std::span<const Cell> cells, const Input& keys, const Input& values,
                       const CellQueries& queries) {
  replace(cells, keys, values, [&] {
    queries.queries.check_grouped_shape(format_->heads, cells.size(), format_->keys.dim());
    std::vector<CellPlace> places(cells.size());
    for (size_t t = 0; t < cells.size(); ++t) places[t] = lane_for(queries.seen[t]).add(cells[t]);
    write_tokens(*format_, keys, values, places);
    attend(queries);
    const size_t observed = std::min(cells.size(), kObservedQueries);
    observe_queries(*format_, queries.queries.slice(cells.size() - observed, observed),
                    archive_.query_energy);
  });
}

void CellCache::settle() {
  for (Lane& lane : lanes_) lane.settle(archive_);
  for (size_t i = 0; i + kMaxLanes < lanes_.size(); ++i) lanes_[i].close(archive_);
  std::erase_if(lanes_, [](const Lane& lane) { return lane.blocks().empty(); });

  std::vector<CellBlock>& blocks = archive_.blocks;
  if (static_cast<size_t>(std::ranges::count_if(blocks, is_sparse)) < kMaxSparseBlocks) return;
  Lane merged(*format_, format_->options.exact_first);
  std::ranges::copy_if(blocks, std::back_inserter(merged.blocks()), is_sparse);
  merged.repack();
  std::erase_if(blocks, is_sparse);
  merged.close(archive_);
}

void CellCache::attend(const CellQueries& queries) const {
  const size_t count = queries.seen.size();
  queries.queries.check_grouped_shape(format_->heads, count, format_->keys.dim());
  // Queries of different sequences would only wait for each other's pages.
  for (size_t first = 0, end = 1; first < count; first = end++) {
    while (end < count && queries.seen[end].meets(queries.seen[end - 1])) ++end;
    attend_run(queries, first, end - first);
  }
}

void CellCache::attend_run(const CellQueries& queries, size_t first, size_t count) const {
  const std::span<const CellSet> rows = queries.seen.subspan(first, count);
  CellSet any;
  for (const CellSet& row : rows) any.join(row);
  std::vector<const CellBlock*> chosen;
  std::vector<PageRef> pages;
  size_t held = 0;
  each_list(*this, [&](const std::vector<CellBlock>& blocks) {
    for (const CellBlock& block : blocks) {
      const uint64_t tokens = block.among(any);
      if (tokens == 0) continue;
      held += std::popcount(tokens);
      chosen.push_back(&block);
      pages.push_back({block.page.get(), block.turn.get()});
    }
  });
  require(held == any.size(), queries.queries.operation, ": the queries see ", any.size() - held,
          " cells that hold no token");
  const auto seen = [&](size_t page, size_t query) { return chosen[page]->among(rows[query]); };
  const size_t dim = format_->values.dim();
  const size_t token_stride = queries.queries.array.heads * dim;
  attend_in_tiles({*format_, pages, seen, queries.queries.slice(first, count), queries.options,
                   queries.out + first * token_stride, dim, token_stride, kSmallHostWork});
}

void CellCache::move(std::span<const int32_t> distances,
                     const std::function<Turn(int64_t)>& turn_for) {
  std::map<int64_t, std::shared_ptr<const Turn>> turns{{0, nullptr}};
  const auto turned = [&](const CellBlock& block, uint64_t tokens, int32_t distance) {
    CellBlock part = block;
    part.live = tokens;
    if (distance == 0) return part;
    const int64_t total = distance + (block.turn ? block.turn->distance : 0);
    if (!turns.contains(total)) turns[total] = std::make_shared<const Turn>(turn_for(total));
    part.turn = turns[total];
    return part;
  };
  CellCache moved = *this;
  each_list(moved, [&](std::vector<CellBlock>& blocks) {
    std::vector<CellBlock> parts;
    for (const CellBlock& block : blocks) {
      for (uint64_t left = block.live; left != 0; left &= ~parts.back().live) {
        const int32_t distance = distances[block.cell(std::countr_zero(left))];
        uint64_t alike = 0;
        each_bit(left, [&](size_t t) {
          alike |= static_cast<uint64_t>(distances[block.cell(t)] == distance) << t;
        });
        parts.push_back(turned(block, alike, distance));
      }
    }
    blocks = std::move(parts);
  });
  // New tokens will join these pages, so their keys are turned for good.
  for (Lane& lane : moved.lanes_) {
    const auto has_turn = [](const CellBlock& block) { return block.turn != nullptr; };
    if (std::ranges::any_of(lane.blocks(), has_turn)) lane.repack();
  }
  moved.settle();
  *this = std::move(moved);
}

}  // namespace rotaq::detail
