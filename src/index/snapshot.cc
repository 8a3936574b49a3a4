#include "index/snapshot.h"

#include <algorithm>
#include <utility>

namespace rotaq::detail {

Schema::Schema(std::shared_ptr<const Codec> codec_given, Metric metric, bool center)
    : codec(std::move(codec_given)), layout(*codec) {
  name(metric);  // Throws if it is none.
  const CodecOptions& set = codec->options();
  options = {set.bits, metric, set.method, set.rotation, set.seed, center, set.outliers};
}

Snapshot::Snapshot(std::shared_ptr<const Schema> schema_given)
    : schema(std::move(schema_given)),
      centres(std::make_shared<Centres>(codec().rotated_dim(), metric())) {}

size_t Snapshot::size() const {
  size_t total = 0;
  for (const Segment& segment : segments) total += segment.live();
  return total;
}

size_t Snapshot::bytes() const {
  size_t total = codec().bytes() + centres->bytes();
  for (const Segment& segment : segments) {
    total += layout().bytes_for(segment.rows) + segment.ids->bytes(segment.rows);
    if (segment.labels) {
      total += segment.rows * sizeof(uint32_t) + segment.label_names->bytes(segment.label_count);
    }
    if (segment.removals) total += segment.rows * sizeof(uint32_t);
    if (segment.cells) total += segment.cells->bytes();
  }
  return total;
}

void Snapshot::verify() const {
  for (const SharedPart& part : unused) part->verify();
  for (const Segment& segment : segments) {
    segment.blocks->verify();
    if (segment.labels) segment.labels->verify();
    for (const KeyColumn* keys : {segment.ids.get(), segment.label_names.get()}) {
      if (keys == nullptr) continue;
      keys->values().verify();
      keys->text().verify();
    }
  }
}

// A live row is the last with its id in its segment, since an id is removed before it comes again.
std::optional<Place> Snapshot::find(KeyView id) const {
  for (uint32_t s = 0; s < segments.size(); ++s) {
    const std::optional<uint32_t> row = segments[s].ids->find(id, segments[s].rows);
    if (row && segments[s].is_live(*row)) return Place{s, *row};
  }
  return std::nullopt;
}

std::vector<Place> Snapshot::live_places(size_t first, size_t end) const {
  size_t total = 0;
  for (size_t s = first; s < end; ++s) total += segments[s].live();
  std::vector<Place> places;
  places.reserve(total);
  for (auto s = static_cast<uint32_t>(first); s < end; ++s) {
    for (uint32_t row = 0; row < segments[s].rows; ++row) {
      if (segments[s].is_live(row)) places.push_back({s, row});
    }
  }
  return places;
}

Strided<float> RowDecoder::residuals(std::span<const Place> places, size_t dims) {
  const BlockLayout& layout = snapshot_.layout();
  refs_.resize(places.size());
  factors_.resize(places.size());
  const Strided<float> scales{at_least(scales_, places.size() * kMaxScales), kMaxScales};
  for (size_t i = 0; i < places.size(); ++i) {
    const uint8_t* blocks = snapshot_.segments[places[i].segment].blocks->read();
    refs_[i] = layout.code(blocks, places[i].row);
    factors_[i] = layout.factors(blocks, places[i].row);
    std::ranges::copy(factors_[i].scales, scales[i]);
  }
  const size_t stride = round_up(snapshot_.codec().rotated_dim(), 16);
  const Strided<float> rows{at_least(rows_, places.size() * stride), stride};
  snapshot_.codec().decode({refs_, layout.slice_count()}, scales, dims, rows, scratch_);
  return rows;
}

Strided<float> RowDecoder::rows(std::span<const Place> places, size_t dims) {
  const Strided<float> rows = residuals(places, dims);
  for (size_t i = 0; i < places.size(); ++i) {
    snapshot_.centres->restore(factors_[i].centre, factors_[i].term, dims, rows[i]);
  }
  return rows;
}

}  // namespace rotaq::detail
