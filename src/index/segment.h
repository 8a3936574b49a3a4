#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "index/cells.h"
#include "index/key_column.h"
#include "index/part.h"

namespace rotaq::detail {

// A view of some rows, whose columns it shares with earlier and later views. A change appends
// past `rows` or marks past `removed`, so that what a view shows never changes.
struct Segment {
  size_t rows = 0;
  size_t capacity = 0;  // Rows may be appended up to this.
  SharedPart blocks;    // See BlockLayout.
  std::shared_ptr<const KeyColumn> ids;

  // If any row has a label: the distinct ones, and for each row a uint32_t that is its label's
  // position among them plus one, or zero.
  std::shared_ptr<const KeyColumn> label_names;
  size_t label_count = 0;
  SharedPart labels;

  // If any row was removed: for each row a uint32_t that is n for the nth to go, or zero.
  SharedPart removals;
  size_t removed = 0;

  std::shared_ptr<const Cells> cells;  // Null unless it is partitioned.
  bool sorted = false;  // Its rows are in the order of their centres. Only speed depends on that.

  [[nodiscard]] size_t live() const { return rows - removed; }

  [[nodiscard]] std::atomic_ref<uint32_t> removal(size_t row) const {
    return std::atomic_ref(removals->write<uint32_t>()[row]);
  }
  [[nodiscard]] bool is_live(size_t row) const {
    return removed == 0 || removal(row).load(std::memory_order_relaxed) - 1 >= removed;
  }
  void remove(size_t row) {
    if (!removals) removals = std::make_shared<Part>(capacity * sizeof(uint32_t));
    removal(row).store(static_cast<uint32_t>(++removed), std::memory_order_relaxed);
  }

  [[nodiscard]] std::optional<KeyView> label(size_t row) const {
    const uint32_t entry = labels ? labels->read<uint32_t>()[row] : 0;
    if (entry == 0) return std::nullopt;
    return (*label_names)[entry - 1];
  }
  // What `labels` holds for rows with this label; zero if there are none.
  [[nodiscard]] uint32_t label_entry(KeyView label) const {
    const auto position = labels ? label_names->find(label, label_count) : std::nullopt;
    return position ? *position + 1 : 0;
  }
};

}  // namespace rotaq::detail
