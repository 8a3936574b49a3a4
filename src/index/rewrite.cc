#include "index/rewrite.h"

#include <algorithm>
#include <cstring>

#include "base/parallel.h"
#include "index/grouping.h"
#include "index/segment_writer.h"
#include "simd/floats.h"

namespace rotaq::detail {

Segment gather(const Snapshot& snapshot, std::span<const Place> places, size_t spare,
               int64_t shift) {
  const auto id = [&](size_t i) {
    const KeyView old = snapshot.id(places[i]);
    return KeyView{static_cast<int64_t>(static_cast<uint64_t>(old.number) + shift), old.text};
  };
  NewKeys keys{places.size(), id, {}};
  if (snapshot.label_type != KeyType::none) {
    keys.label = [&](size_t i) {
      return snapshot.segments[places[i].segment].label(places[i].row);
    };
  }
  Segment segment = start_segment(snapshot, keys, spare);
  const BlockLayout& layout = snapshot.layout();
  uint8_t* to = segment.blocks->write();
  const auto blocks_of = [&](size_t i) {
    return snapshot.segments[places[i].segment].blocks->read();
  };
  parallel_ranges(places.size(), 64 * kBlockRows, [&](size_t first, size_t count) {
    constexpr size_t kAhead = 8;
    for (size_t i = first; i < first + count; ++i) {
      if (i + kAhead < places.size()) {
        layout.prefetch_factors(blocks_of(i + kAhead), places[i + kAhead].row);
        layout.prefetch_code(blocks_of(i + kAhead), places[i + kAhead].row);
      }
      layout.copy_row(blocks_of(i), places[i].row, to, i);
    }
  });
  segment.rows = places.size();
  return segment;
}

Segment sort_by_centre(const Snapshot& snapshot, std::span<const Place> places) {
  const BlockLayout& layout = snapshot.layout();
  const Grouping groups(places.size(), snapshot.centres->size(), [&](size_t i) {
    return layout.centre(snapshot.segments[places[i].segment].blocks->read(), places[i].row);
  });
  Segment segment = gather(snapshot, groups.arrange(places));
  segment.sorted = true;
  return segment;
}

Segment compact(const Snapshot& snapshot, size_t segment, int64_t shift) {
  const std::vector<Place> places = snapshot.live_places(segment, segment + 1);
  Segment result = gather(snapshot, places, 0, shift);
  result.sorted = snapshot.segments[segment].sorted;
  if (const auto& old = snapshot.segments[segment].cells) {
    auto cells = std::make_shared<Cells>(*old);
    for (uint32_t& start : cells->starts) {
      start = std::ranges::lower_bound(places, start, {}, &Place::row) - places.begin();
    }
    result.cells = std::move(cells);
  }
  return result;
}

Segment rebase(const Snapshot& snapshot, uint32_t segment, const Centres& centres,
               std::span<const uint16_t> numbers) {
  const BlockLayout& layout = snapshot.layout();
  const size_t dims = snapshot.codec().rotated_dim();
  std::vector<float> shift(dims);
  combine(1, centres.anchor().data(), -1, snapshot.centres->anchor().data(), dims, shift.data());
  const bool shifted = centres.affine() && max_magnitude(shift.data(), dims) > 0;

  Segment result = snapshot.segments[segment];
  const uint8_t* from = result.blocks->read();
  result.blocks = std::make_shared<Part>(layout.bytes_for(result.capacity));
  result.blocks->expect_use(layout.bytes_for(result.rows));
  uint8_t* to = result.blocks->write();
  parallel_ranges(
      result.rows, kBlockRows, [&] { return RowDecoder(snapshot); },
      [&](size_t first, size_t count, RowDecoder& decoder) {
        std::array<Place, kBlockRows> places{};
        for (size_t r = 0; r < count; ++r) places[r] = {segment, static_cast<uint32_t>(first + r)};
        const Strided<float> residuals =
            shifted ? decoder.residuals({places.data(), count}, dims) : Strided<float>{};
        for (size_t r = 0; r < count; ++r) {
          RowFactors factors = layout.factors(from, first + r);
          if (shifted) factors.term += dot(residuals[r], shift.data(), dims);
          if (!numbers.empty()) factors.centre = numbers[factors.centre];
          layout.set_factors(to, first + r, factors);
          layout.set_code(to, first + r, layout.code(from, first + r));
        }
      });
  return result;
}

}  // namespace rotaq::detail
