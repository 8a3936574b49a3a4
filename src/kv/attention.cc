#include "kv/attention.h"

#include <cmath>
#include <vector>

#include "kv/softmax.h"
#include "kv/tiles.h"
#include "kv/visibility.h"

namespace rotaq::detail {
namespace {

// Multiply-adds that one thread does in about the time that it takes to wake another.
constexpr size_t kSmallWork = size_t{1} << 23;

void check(const Sequence& sequence, const Input& queries, const AttentionOptions& options,
           std::span<float> out) {
  const PageFormat& format = sequence.format();
  const std::string_view operation = queries.operation;
  queries.check_grouped_shape(format.heads, queries.tokens(), format.keys.dim());
  const size_t heads = queries.array.heads;
  require(out.size() == heads * queries.tokens() * format.values.dim(), operation,
          ": the output must have ", heads * queries.tokens() * format.values.dim(),
          " values, got ", out.size());
  check_options(options, operation, heads, queries.tokens(), sequence.start(), sequence.size());
  for (const float sink : options.sinks) {
    require(sink < -kHidden, operation, ": a sink's logit is ", sink);
  }
}

}  // namespace

void attend(const Sequence& sequence, const Input& queries, const AttentionOptions& options,
            std::span<float> out) {
  check(sequence, queries, options, out);
  if (queries.tokens() == 0) return;
  const Visibility visibility(sequence, queries, options);
  const std::span<const Slot> slots = visibility.slots();
  std::vector<PageRef> pages;
  pages.reserve(slots.size());
  for (const Slot& slot : slots) pages.push_back({slot.page.get()});
  const auto seen = [&](size_t page, size_t query) { return visibility.seen(slots[page], query); };
  const size_t dim = sequence.format().values.dim();
  attend_in_tiles({sequence.format(), pages, seen, queries, options, out.data(),
                   queries.tokens() * dim, dim, kSmallWork});
}

}  // namespace rotaq::detail
