#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kv/input.h"
#include "kv/sequence.h"

namespace rotaq::detail {

// Throws if the options do not fit queries of this many heads and tokens, and a cache with the
// positions from `start` to before `size`, or if they let a query see a forgotten token. It reads
// neither the sinks nor the mask.
void check_options(const AttentionOptions& options, std::string_view operation, size_t heads,
                   size_t queries, size_t start, size_t size);

// Which tokens each query of one call sees; see AttentionOptions.
class Visibility {
 public:
  // The options have passed check_options.
  Visibility(const Sequence& sequence, const Input& queries, const AttentionOptions& options);

  // No query sees a token before these slots.
  [[nodiscard]] std::span<const Slot> slots() const { return slots_; }

  // Bit t says whether the query sees the slot's token t.
  [[nodiscard]] uint64_t seen(const Slot& slot, size_t query) const;

 private:
  // The query sees positions from `begin` and before `end`, if the mask agrees.
  [[nodiscard]] size_t begin(size_t query) const;
  [[nodiscard]] size_t end(size_t query) const;

  const AttentionOptions& options_;
  size_t size_;
  size_t queries_;
  std::span<const Slot> slots_;
};

}  // namespace rotaq::detail
