#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "kv/input.h"
#include "kv/span.h"

namespace rotaq::detail {

// The attention of some queries to a list of pages. The shapes and the options have been checked.
struct AttentionTask {
  const PageFormat& format;
  std::span<const PageRef> pages;
  // Bit t says whether the query sees token t of this page of the list.
  std::function<uint64_t(size_t page, size_t query)> seen;
  const Input& queries;
  // Only the scale, the soft cap and the sinks are read.
  const AttentionOptions& options;
  float* out;
  size_t head_stride;
  size_t token_stride;
  // With fewer multiply-adds than this, calling on other threads takes longer than it saves.
  size_t small_work;
};

// Cuts the queries into tiles and the pages into spans, and runs those on the library's threads.
void attend_in_tiles(const AttentionTask& task);

}  // namespace rotaq::detail
