#include "kv/tiles.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/parallel.h"
#include "kv/softmax.h"

namespace rotaq::detail {
namespace {

// With fewer tiles than this, threads also share out the spans. The division depends on the shapes
// alone, so that every number of threads gives the same result.
constexpr size_t kEnoughTiles = 32;

bool share_a_span(const PageRef& a, const PageRef& b) {
  return a.page->coded == b.page->coded && a.page->balance == b.page->balance && a.turn == b.turn;
}

// Divides the pages into spans, and those into `shares` of about kSpanPages pages.
struct Division {
  Division(std::span<const PageRef> pages, bool shared) {
    size_t share_start = 0;
    for (size_t first = 0, end = 0; first < pages.size(); first = end) {
      while (end < std::min(pages.size(), first + kSpanPages) &&
             share_a_span(pages[end], pages[first])) {
        ++end;
      }
      if (shared && first - share_start >= kSpanPages) {
        share_start = first;
        shares.push_back(spans.size());
      }
      spans.push_back(pages.subspan(first, end - first));
    }
    shares.push_back(spans.size());
  }

  [[nodiscard]] size_t share_count() const { return shares.size() - 1; }

  std::vector<std::span<const PageRef>> spans;
  std::vector<size_t> shares{0};  // The first span of each, then the end.
};

// The queries of one KV head are its rows, by token and then by query head; a tile is some of them.
class Attention {
 public:
  explicit Attention(const AttentionTask& task)
      : task_(task),
        format_(task.format),
        queries_(task.queries),
        options_(task.options),
        group_(queries_.array.heads / format_.heads),
        rows_(group_ * queries_.tokens()),
        tiles_(format_.heads * ceil_div(rows_, kTileRows)),
        division_(task.pages, tiles_ < kEnoughTiles) {}

  void run() const {
    const size_t shares = division_.share_count();
    const size_t tasks = tiles_ * shares;
    // Unpacking a page costs as much as a few rows.
    const size_t work = format_.heads * (rows_ + 4) * task_.pages.size() * kPageTokens *
                        (format_.keys.dim() + format_.values.dim());
    std::vector<Softmax> partial(shares > 1 ? tasks : 0);
    // Tasks go by share, then tile, so that the heads of a page are read soon after each other.
    parallel_ranges(tasks, work < task_.small_work ? tasks : 1, [&](size_t first, size_t count) {
      thread_local Softmax whole;
      for (size_t task = first; task < first + count; ++task) {
        attend_tile(task % tiles_, task / tiles_, shares > 1 ? partial[task] : whole);
        if (shares == 1) finish_tile(task, whole);
      }
    });
    for (size_t task = tiles_; task < partial.size(); ++task) {
      partial[task % tiles_].merge(partial[task]);
    }
    for (size_t tile = 0; shares > 1 && tile < tiles_; ++tile) finish_tile(tile, partial[tile]);
  }

 private:
  // The last tokens see the most, so their tiles go first.
  [[nodiscard]] size_t first_row(size_t tile) const {
    return (tiles_ - 1 - tile) / format_.heads * kTileRows;
  }
  [[nodiscard]] size_t query_head(size_t tile, size_t row) const {
    return tile % format_.heads * group_ + row % group_;
  }

  // Fills in which tokens of a page each row sees, and returns whether any row sees one.
  bool look(const PageRef& page, size_t first, size_t rows, uint64_t* bits) const {
    uint64_t any = 0;
    for (size_t r = 0, query = first / group_; r < rows; ++query) {
      const uint64_t seen = task_.seen(&page - task_.pages.data(), query);
      for (; r < std::min(rows, (query + 1) * group_ - first); ++r) bits[r] = seen;
      any |= seen;
    }
    return any != 0;
  }

  void attend_tile(size_t index, size_t share, Softmax& softmax) const {
    thread_local Buffer<float> buffer;
    const size_t first = first_row(index);
    const size_t rows = std::min(kTileRows, rows_ - first);
    const size_t dim = format_.keys.dim();
    const float gain = options_.scale.value_or(1 / std::sqrt(static_cast<float>(dim)));
    buffer.assign(2 * rows * round_up(dim, 16), 0);
    const Strided<float> queries{buffer.data(), round_up(dim, 16)};
    const Strided<float> turned = queries.rows_from(rows);
    for (size_t r = 0; r < rows; ++r) {
      queries_.read(query_head(index, first + r), (first + r) / group_, queries[r], gain);
    }
    Tile tile{index % format_.heads, queries, rows, options_.softcap.value_or(0)};
    softmax.reset(format_, rows);

    std::array<const Page*, kSpanPages> pages{};
    std::array<uint64_t, kSpanPages * kTileRows> bits;  // NOLINT(*-member-init): filled as used.
    const Strided<uint64_t> visible{bits.data(), rows};
    for (size_t s = division_.shares[share]; s < division_.shares[share + 1]; ++s) {
      size_t count = 0;
      for (const PageRef& page : division_.spans[s]) {
        if (look(page, first, rows, visible[count])) pages[count++] = page.page;
      }
      if (count == 0) continue;
      const Turn* turn = division_.spans[s].front().turn;
      for (size_t r = 0; turn != nullptr && r < rows; ++r) turn->turn_query(queries[r], turned[r]);
      tile.queries = turn != nullptr ? turned : queries;
      const auto following = division_.spans[std::min(s + 1, division_.spans.size() - 1)];
      attend_span(format_, tile, {{pages.data(), count}, visible, following}, softmax);
    }
  }

  void finish_tile(size_t index, Softmax& softmax) const {
    const size_t first = first_row(index);
    for (size_t r = 0; r < softmax.peaks.size(); ++r) {
      const size_t head = query_head(index, first + r);
      const size_t at = head * task_.head_stride + (first + r) / group_ * task_.token_stride;
      softmax.finish(format_, r, options_.sinks.empty() ? kHidden : options_.sinks[head],
                     task_.out + at);
    }
  }

  const AttentionTask& task_;
  const PageFormat& format_;
  const Input& queries_;
  const AttentionOptions& options_;
  size_t group_;
  size_t rows_;
  size_t tiles_;
  Division division_;
};

}  // namespace

void attend_in_tiles(const AttentionTask& task) { Attention(task).run(); }

}  // namespace rotaq::detail
