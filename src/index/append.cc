#include "index/append.h"

#include <algorithm>
#include <array>

#include "base/parallel.h"
#include "index/centre_fit.h"
#include "simd/floats.h"

namespace rotaq::detail {
namespace {

// Makes the last segment one that holds these keys, and has room for their codes.
void make_room(Snapshot& snapshot, const NewKeys& keys) {
  std::vector<Segment>& segments = snapshot.segments;
  if (!segments.empty() && append_keys(snapshot, keys, segments.back())) return;
  // Memory that is never written costs nothing, except in the smallest allocations.
  const size_t spare = std::min<size_t>(snapshot.size() + keys.count, 1 << 16) + kBlockRows - 2;
  segments.push_back(start_segment(snapshot, keys, spare));
}

// One thread's share of a call: encodes the caller's rows into the last segment.
class RowEncoder {
 public:
  RowEncoder(const Snapshot& snapshot, const Rows& rows, const Wording& wording)
      : snapshot_(snapshot), intake_(snapshot.codec().rotator(), rows, wording) {}

  // The caller's row `first` becomes the segment's row `to`.
  void encode(size_t first, size_t count, size_t to) {
    const Codec& codec = snapshot_.codec();
    const Centres& centres = *snapshot_.centres;
    const Strided<float> rows = intake_.rotate(first, count);
    std::array<RowFactors, kEncodeRows> factors;
    choose_centres(rows, count, factors.data());
    for (size_t r = 0; r < count; ++r) {
      const float gain = snapshot_.metric() == Metric::cosine ? unit_gain(intake_.length(r)) : 1;
      factors[r].term = centres.subtract(factors[r].centre, gain, rows[r]);
    }

    const Strided<uint8_t> planes{at_least(planes_, count * codec.plane_bytes()),
                                  codec.plane_bytes()};
    std::array<float, kEncodeRows * kMaxScales> scales{};
    const bool centred = centres.size() > 1;
    codec.encode(rows, count, planes, {scales.data(), kMaxScales}, centred, scratch_);

    uint8_t* blocks = snapshot_.segments.back().blocks->write();
    for (size_t r = 0; r < count; ++r) {
      std::copy_n(&scales[r * kMaxScales], kMaxScales, factors[r].scales.begin());
      if (centred) factors[r].term += centres.correction(factors[r].centre, rows[r]);
      snapshot_.layout().set_factors(blocks, to + r, factors[r]);
      snapshot_.layout().set_code(blocks, to + r, {nullptr, planes[r]});
    }
  }

  // The caller's first row, as Centres::router takes it.
  const float* first_row() {
    float* row = intake_.rotate(0, 1)[0];
    scale(routing_gain(0), row, snapshot_.codec().rotated_dim(), row);
    return row;
  }

 private:
  [[nodiscard]] float routing_gain(size_t r) const {
    return snapshot_.centres->affine() ? 1 : unit_gain(intake_.length(r));
  }

  void choose_centres(Strided<const float> rows, size_t count, RowFactors* factors) {
    const Router& router = snapshot_.centres->router();
    if (router.size() == 0) return;
    bytes_.resize(count, router.dims());
    for (size_t r = 0; r < count; ++r)
      bytes_.set(r, routing_gain(r), rows[r], snapshot_.centres->anchor());
    std::array<Nearest, kEncodeRows> nearest{};
    router.nearest(bytes_, 0, count, nearest.data());
    for (size_t r = 0; r < count; ++r)
      factors[r].centre = static_cast<uint16_t>(nearest[r].point + 1);
  }

  const Snapshot& snapshot_;
  Intake intake_;
  ByteRows bytes_;
  Buffer<uint8_t> planes_;
  CodecScratch scratch_;
};

}  // namespace

void append_rows(Snapshot& snapshot, const Rows& rows, const NewKeys& keys,
                 const Wording& wording) {
  const bool centred = snapshot.schema->options.center;
  if (centred && snapshot.centres->size() == 1) {
    found_centres(snapshot, RowEncoder(snapshot, rows, wording).first_row());
  }
  make_room(snapshot, keys);
  for (size_t done = 0; done < rows.count;) {
    const uint64_t fit_at = next_fit(snapshot);
    const size_t count = std::min<uint64_t>(rows.count - done, fit_at - snapshot.rows_encoded);
    const size_t to = snapshot.segments.back().rows;
    // A task fills a whole block where it can, so that threads do not share cache lines.
    parallel_ranges(
        count, kBlockRows, [&] { return RowEncoder(snapshot, rows, wording); },
        [&](size_t first, size_t size, RowEncoder& encoder) {
          for (size_t r = first; r < first + size; r += kEncodeRows) {
            encoder.encode(done + r, std::min(kEncodeRows, first + size - r), to + r);
          }
        });
    done += count;
    snapshot.segments.back().rows += count;
    snapshot.rows_encoded += count;
    if (centred && snapshot.rows_encoded == fit_at) fit_centres(snapshot);
  }
}

void append_codes(Snapshot& snapshot, const CodeFormat& format, Bytes codes, const NewKeys& keys) {
  make_room(snapshot, keys);
  const Centres& centres = *snapshot.centres;
  const size_t dims = snapshot.codec().rotated_dim();
  const bool anchored = centres.affine() && centres.size() > 1;
  Segment& segment = snapshot.segments.back();
  parallel_ranges(
      keys.count, kBlockRows, [] { return std::pair<Buffer<float>, CodecScratch>(); },
      [&](size_t first, size_t count, auto& state) {
        const CodeBatch batch(format, codes, first, count, "Index.add_codes");
        const Strided<float> rows{anchored ? at_least(state.first, count * dims) : nullptr, dims};
        if (anchored) batch.decode(rows, state.second);
        for (size_t r = 0; r < count; ++r) {
          const float length = batch.length(r);
          require(length <= kMaxNorm, "Index.add_codes: code ", first + r, " has length ", length,
                  ", above the limit of ", kMaxNorm);
          const float gain = snapshot.metric() == Metric::cosine ? unit_gain(length) : 1;
          RowFactors factors;
          for (size_t s = 0; s < snapshot.codec().scale_count(); ++s) {
            factors.scales[s] = std::min(batch.scales(r)[s] * gain, kMaxStored);
          }
          if (centres.affine()) factors.term = -length * length / 2;
          if (anchored) factors.term += centres.correction(0, rows[r]);
          const size_t to = segment.rows + first + r;
          snapshot.layout().set_factors(segment.blocks->write(), to, factors);
          snapshot.layout().set_code(segment.blocks->write(), to, batch.refs().rows[r]);
        }
      });
  segment.rows += keys.count;
}

}  // namespace rotaq::detail
