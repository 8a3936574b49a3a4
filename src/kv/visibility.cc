#include "kv/visibility.h"

#include <algorithm>
#include <cmath>

#include "base/bytes.h"

namespace rotaq::detail {
namespace {

// Bit i says whether byte i is not zero, for up to 64 bytes.
uint64_t nonzero_bits(const uint8_t* bytes, size_t count) {
  constexpr uint64_t kLowBits = 0x7F7F7F7F7F7F7F7F;
  uint64_t bits = 0;
  size_t i = 0;
  for (; i + 8 <= count; i += 8) {
    const auto eight = load_unaligned<uint64_t>(bytes + i);
    const uint64_t tops = (((eight & kLowBits) + kLowBits) | eight) & ~kLowBits;
    bits |= (tops * 0x0002040810204081 >> 56) << i;  // The product gathers them in the top byte.
  }
  for (; i < count; ++i) bits |= static_cast<uint64_t>(bytes[i] != 0) << i;
  return bits;
}

size_t first_seen(const AttentionOptions& options, size_t size, size_t position) {
  const size_t after = position + 1;
  return std::max(options.window ? after - std::min(after, *options.window) : 0,
                  options.mask ? size - options.mask->dim : 0);
}

}  // namespace

void check_options(const AttentionOptions& options, std::string_view operation, size_t heads,
                   size_t queries, size_t start, size_t size) {
  require(std::isfinite(options.scale.value_or(1)), operation, ": scale must be finite, got ",
          options.scale.value_or(1));
  require(std::isnormal(options.softcap.value_or(1)) && options.softcap.value_or(1) > 0, operation,
          ": softcap must be positive and finite, got ", options.softcap.value_or(1));
  require(options.sinks.empty() || options.sinks.size() == heads, operation,
          ": sinks must have one logit for each of ", heads, " query heads, got ",
          options.sinks.size());
  if (queries == 0) return;
  require(queries <= size || !(options.causal || options.window), operation, ": ", queries,
          " queries stand for the last tokens, but the cache has only ", size,
          "; append their keys and values first");
  require(options.window.value_or(1) > 0, operation, ": window must be positive");
  if (const auto& mask = options.mask) {
    require(size_of(mask->type) == 1 && (mask->data != nullptr || mask->dim == 0), operation,
            ": the mask must be bytes");
    require((mask->count == 1 || mask->count == queries) && mask->dim <= size, operation,
            ": the mask must have 1 or ", queries, " rows of at most ", size, " tokens, got ",
            mask->count, " of ", mask->dim);
  }
  const size_t first = first_seen(options, size, size - queries);
  require(first >= start, operation, ": a query sees token ", first, ", but those before ", start,
          " are forgotten; pass the window");
}

Visibility::Visibility(const Sequence& sequence, const Input& queries,
                       const AttentionOptions& options)
    : options_(options), size_(sequence.size()), queries_(queries.tokens()) {
  const std::span<const Slot> all = sequence.slots();
  const auto unseen = [&](const Slot& slot) { return slot.end() <= begin(0); };
  slots_ = {std::ranges::partition_point(all, unseen), all.end()};
}

size_t Visibility::begin(size_t query) const {
  return first_seen(options_, size_, size_ - queries_ + query);
}

size_t Visibility::end(size_t query) const {
  return options_.causal ? size_ - queries_ + query + 1 : size_;
}

uint64_t Visibility::seen(const Slot& slot, size_t query) const {
  const size_t from = std::max(slot.first, begin(query));
  const size_t to = std::min(slot.end(), end(query));
  if (from >= to) return 0;
  uint64_t bits = ~uint64_t{0} >> (kPageTokens - (to - from));
  if (const auto& mask = options_.mask) {
    const auto* row = static_cast<const uint8_t*>(mask->row(mask->count == 1 ? 0 : query));
    bits = nonzero_bits(row + (from - (size_ - mask->dim)), to - from);
  }
  return bits << (from - slot.first);
}

}  // namespace rotaq::detail
