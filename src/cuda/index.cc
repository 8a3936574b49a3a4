#include <algorithm>
#include <cstring>

#include "base/check.h"
#include "base/parallel.h"
#include "cuda/checks.h"
#include "cuda/kernels/search.h"
#include "cuda/tables.h"
#include "index/index_core.h"

namespace rotaq::detail::gpu {
namespace {

constexpr std::string_view kIndexName = "cuda.Index";
// The host lays out this many tiles at a time.
constexpr size_t kTilesAtOnce = 1024;

// Copies one row's planes into its zeroed tile.
void lay_out(const IndexPlan& plan, const BlockLayout& blocks, CodeRef code, size_t row,
             uint8_t* tile) {
  const size_t sliced = blocks.slice_count() * kUnitBytes;
  for (const RunPlan& run : std::span(plan.codec.runs, plan.codec.run_count)) {
    const PlaneLayout layout = IndexPlan::padded(run);
    const size_t plane_bytes = run.layout().plane_bytes();
    for (size_t plane = 0; plane < layout.width; ++plane) {
      for (size_t byte = 0; byte < plane_bytes; byte += 4) {
        const size_t at = run.offset + plane * plane_bytes + byte;
        const uint8_t* from = at < sliced
                                  ? code.slices + at / kUnitBytes * kSliceStride + at % kUnitBytes
                                  : code.rest + at;
        std::memcpy(tile + layout.key_word(byte / 4, plane) + 4 * row, from,
                    std::min<size_t>(4, plane_bytes - byte));
      }
    }
    tile += IndexPlan::run_bytes(run);
  }
}

}  // namespace

class Searcher {
 public:
  Searcher(const Snapshot& snapshot, int device) : device(checked_device(device, kIndexName)) {
    const DeviceScope scope(device);
    plan.codec = tables.add_codec(snapshot.codec(), kIndexName);
    const CodecOptions& options = snapshot.codec().options();
    require(plan.codec.narrow(), kIndexName,
            ": the GPU searches only the method 'trellis' at up to 4 bits, got '",
            name(options.method), "' at ", options.bits);
    require(snapshot.id_type != KeyType::string, kIndexName,
            ": the GPU returns only integer ids, and this index's are strings");
    plan.metric = snapshot.metric();
    const std::vector<Place> places = snapshot.live_places(0, snapshot.segments.size());
    plan.rows = places.size();
    add_planes(snapshot, places);
    add_factors(snapshot, places);
    add_centres(*snapshot.centres);
  }

  int device;
  Tables tables;
  IndexPlan plan{};

 private:
  void add_planes(const Snapshot& snapshot, std::span<const Place> places) {
    const size_t tile_bytes = plan.tile_bytes();
    uint8_t* planes = tables.reserve(plan.tiles() * tile_bytes + IndexPlan::kLookAhead);
    plan.planes = planes;
    std::vector<uint8_t> some;
    for (size_t first = 0; first < plan.tiles(); first += kTilesAtOnce) {
      const size_t tiles = std::min(kTilesAtOnce, plan.tiles() - first);
      some.assign(tiles * tile_bytes, 0);
      parallel_for(tiles, [&](size_t tile) {
        const std::span<const Place> rows = places.subspan((first + tile) * kPageTokens);
        for (size_t r = 0; r < std::min(kPageTokens, rows.size()); ++r) {
          const uint8_t* blocks = snapshot.segments[rows[r].segment].blocks->read();
          lay_out(plan, snapshot.layout(), snapshot.layout().code(blocks, rows[r].row), r,
                  &some[tile * tile_bytes]);
        }
      });
      Queue().copy_now(some.data(), planes + first * tile_bytes, some.size());
    }
  }

  void add_factors(const Snapshot& snapshot, std::span<const Place> places) {
    std::vector<float> scales(plan.tiles() * kPageTokens);
    std::vector<float> terms(scales.size());
    std::vector<uint16_t> centres(scales.size());
    std::vector<int64_t> ids(places.size());
    for (size_t r = 0; r < places.size(); ++r) {
      const RowFactors factors = snapshot.layout().factors(
          snapshot.segments[places[r].segment].blocks->read(), places[r].row);
      scales[r] = factors.scales[0];
      terms[r] = factors.term;
      centres[r] = factors.centre;
      ids[r] = snapshot.id(places[r]).number;
    }
    plan.scales = tables.add(scales);
    plan.terms = tables.add(terms);
    plan.row_centres = tables.add(centres);
    plan.ids = tables.add(ids);
  }

  void add_centres(const Centres& centres) {
    const size_t dim = plan.codec.dim();
    std::vector<int16_t> values(centres.size() * dim);
    std::vector<float> gains(centres.size());
    for (size_t c = 1; c < centres.size(); ++c) {
      std::copy_n(centres.values(c), dim, &values[c * dim]);
      gains[c] = centres.table_gain(c);
    }
    plan.centres = static_cast<int>(centres.size());
    plan.centre_values = tables.add(values);
    plan.centre_gains = tables.add(gains);
    plan.anchor = tables.add(centres.anchor());
  }
};

}  // namespace rotaq::detail::gpu

namespace rotaq::cuda {

namespace gpu = detail::gpu;

Index::Index(const rotaq::Index& index, int device)
    : searcher_(std::make_shared<gpu::Searcher>(*detail::core_of(index).snapshot(), device)) {}

int Index::device() const { return searcher_->device; }
size_t Index::dim() const { return searcher_->plan.codec.dim(); }
size_t Index::size() const { return searcher_->plan.rows; }
size_t Index::nbytes() const { return searcher_->tables.bytes(); }

void Index::search(const Rows& queries, size_t k, std::span<float> scores, std::span<int64_t> ids,
                   const Call& call) const {
  const detail::Wording wording{"cuda.Index.search", "query"};
  detail::check_shape(queries, dim(), wording);
  const Input input = gpu::as_tokens(queries);
  gpu::check_type(input, wording.operation, "queries");
  detail::require(k >= 1 && k <= kMaxK, wording.operation, ": k must be from 1 to ", kMaxK,
                  ", got ", k);
  detail::require(scores.size() == queries.count * k && ids.size() == scores.size(),
                  wording.operation, ": the scores and the ids each need room for ", queries.count,
                  " x ", k, " values");

  const gpu::DeviceScope scope(device());
  const gpu::Queue queue{device(), call.stream};
  if (call.check && !queue.capturing()) {
    const gpu::Faults faults(queue, 1);
    gpu::find_fault(queue, input, kMaxNorm, faults.of(0));
    faults.reject(queries, wording);
  }
  gpu::search(queue, searcher_->plan, input, static_cast<int>(k), scores.data(), ids.data());
}

}  // namespace rotaq::cuda
