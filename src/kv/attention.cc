#include "kv/attention.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/parallel.h"
#include "kv/softmax.h"
#include "kv/span.h"
#include "kv/visibility.h"

namespace rotaq::detail {
namespace {

// With fewer tiles than this, threads also share out the spans. The division depends on the shapes
// alone, so that every number of threads gives the same result.
constexpr size_t kEnoughTiles = 32;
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

// Divides the slots into spans, and those into `shares` of about kSpanPages pages.
struct Division {
  Division(std::span<const Slot> slots, bool shared) {
    size_t share_start = 0;
    for (size_t first = 0, end = 0; first < slots.size(); first = end) {
      const Page& page = *slots[first].page;
      while (end < std::min(slots.size(), first + kSpanPages) &&
             slots[end].page->coded == page.coded && slots[end].page->balance == page.balance) {
        ++end;
      }
      if (shared && first - share_start >= kSpanPages) {
        share_start = first;
        shares.push_back(spans.size());
      }
      spans.push_back(slots.subspan(first, end - first));
    }
    shares.push_back(spans.size());
  }

  [[nodiscard]] size_t share_count() const { return shares.size() - 1; }

  std::vector<std::span<const Slot>> spans;
  std::vector<size_t> shares{0};  // The first span of each, then the end.
};

// The queries of one KV head are its rows, by token and then by query head; a tile is some of them.
class Attention {
 public:
  Attention(const Sequence& sequence, const Input& queries, const AttentionOptions& options,
            std::span<float> out)
      : format_(sequence.format()),
        queries_(queries),
        options_(options),
        out_(out),
        visibility_(sequence, queries, options),
        group_(queries.array.heads / format_.heads),
        rows_(group_ * queries.tokens()),
        tiles_(format_.heads * ceil_div(rows_, kTileRows)),
        division_(visibility_.slots(), tiles_ < kEnoughTiles) {}

  void run() const {
    const size_t shares = division_.share_count();
    const size_t tasks = tiles_ * shares;
    // Unpacking a page costs as much as a few rows.
    const size_t work = format_.heads * (rows_ + 4) * visibility_.slots().size() * kPageTokens *
                        (format_.keys.dim() + format_.values.dim());
    std::vector<Softmax> partial(shares > 1 ? tasks : 0);
    parallel_ranges(tasks, work < kSmallWork ? tasks : 1, [&](size_t first, size_t count) {
      thread_local Softmax whole;
      for (size_t task = first; task < first + count; ++task) {
        attend_tile(task / shares, task % shares, shares > 1 ? partial[task] : whole);
        if (shares == 1) finish_tile(task, whole);
      }
    });
    for (size_t task = 0; task < partial.size(); task += shares) {
      for (size_t share = 1; share < shares; ++share) partial[task].merge(partial[task + share]);
      finish_tile(task / shares, partial[task]);
    }
  }

 private:
  // The last tokens see the most, so their tiles go first.
  [[nodiscard]] size_t first_row(size_t tile) const {
    return (tiles_ - 1 - tile) / format_.heads * kTileRows;
  }
  [[nodiscard]] size_t query_head(size_t tile, size_t row) const {
    return tile % format_.heads * group_ + row % group_;
  }

  void attend_tile(size_t index, size_t share, Softmax& softmax) const {
    thread_local Buffer<float> buffer;
    const size_t first = first_row(index);
    const size_t rows = std::min(kTileRows, rows_ - first);
    const size_t dim = format_.keys.dim();
    const float gain = options_.scale.value_or(1 / std::sqrt(static_cast<float>(dim)));
    buffer.assign(rows * round_up(dim, 16), 0);
    const Strided<float> queries{buffer.data(), round_up(dim, 16)};
    for (size_t r = 0; r < rows; ++r) {
      queries_.read(query_head(index, first + r), (first + r) / group_, queries[r], gain);
    }
    const Tile tile{index % format_.heads, queries, rows, options_.softcap.value_or(0)};
    softmax.reset(format_, rows);

    std::array<const Page*, kSpanPages> pages{};
    std::array<uint64_t, kSpanPages * kTileRows> bits;  // NOLINT(*-member-init): filled as used.
    const Strided<uint64_t> visible{bits.data(), rows};
    for (size_t s = division_.shares[share]; s < division_.shares[share + 1]; ++s) {
      size_t count = 0;
      for (const Slot& slot : division_.spans[s]) {
        if (visibility_.of_rows(slot, first, rows, group_, visible[count])) {
          pages[count++] = slot.page.get();
        }
      }
      if (count == 0) continue;
      const auto following = division_.spans[std::min(s + 1, division_.spans.size() - 1)];
      attend_span(format_, tile, {{pages.data(), count}, visible, following}, softmax);
    }
  }

  void finish_tile(size_t index, Softmax& softmax) const {
    const size_t first = first_row(index);
    for (size_t r = 0; r < softmax.peaks.size(); ++r) {
      const size_t head = query_head(index, first + r);
      const size_t at = (head * queries_.tokens() + (first + r) / group_) * format_.values.dim();
      softmax.finish(format_, r, options_.sinks.empty() ? kHidden : options_.sinks[head],
                     &out_[at]);
    }
  }

  const PageFormat& format_;
  const Input& queries_;
  const AttentionOptions& options_;
  std::span<float> out_;
  Visibility visibility_;
  size_t group_;
  size_t rows_;
  size_t tiles_;
  Division division_;
};

}  // namespace

void attend(const Sequence& sequence, const Input& queries, const AttentionOptions& options,
            std::span<float> out) {
  check(sequence, queries, options, out);
  if (queries.tokens() > 0) Attention(sequence, queries, options, out).run();
}

}  // namespace rotaq::detail
