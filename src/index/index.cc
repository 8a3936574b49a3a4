#include "rotaq/index.h"

#include <utility>

#include "base/parallel.h"
#include "index/append.h"
#include "index/index_core.h"
#include "index/search.h"

namespace rotaq {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

void check_key_counts(size_t rows, const Keys& ids, const Keys& labels, const Wording& wording) {
  require(type_of(ids) == KeyType::none || size_of(ids) == rows, wording.operation, ": got ", rows,
          " rows and ", size_of(ids), " ids", wording.end);
  require(type_of(labels) == KeyType::none || size_of(labels) == rows || size_of(labels) == 1,
          wording.operation, ": got ", rows, " rows and ", size_of(labels), " labels", wording.end);
}

void add_rows(IndexCore& core, const Rows& rows, const Keys& ids, const Keys& labels,
              bool replace) {
  const Wording wording{replace ? "Index.upsert" : "Index.add", "row", "; nothing was added"};
  check_shape(rows, core.schema().codec->dim(), wording);
  check_key_counts(rows.count, ids, labels, wording);
  if (rows.count == 0) return;
  core.change([&](Change& change) {
    const NewKeys keys = change.admit(rows.count, ids, labels, replace, wording.operation);
    append_rows(change.snapshot(), rows, keys, wording);
  });
}

// Throws if an id is absent.
std::vector<Place> places_of(const Snapshot& snapshot, const Keys& ids,
                             std::string_view operation) {
  std::vector<Place> places(size_of(ids));
  if (!places.empty()) check_key_type(snapshot.id_type, type_of(ids), operation, "ids");
  for (size_t i = 0; i < places.size(); ++i) {
    const std::optional<Place> place = snapshot.find(view_of(ids, i));
    if (!place) fail(operation, ": no row has the id ", quoted(type_of(ids), view_of(ids, i)));
    places[i] = *place;
  }
  return places;
}

}  // namespace

Index::Index(size_t dim, const IndexOptions& options)
    : core_(std::make_unique<IndexCore>(std::make_shared<Snapshot>(
          std::make_shared<Schema>(std::make_shared<Codec>(dim, options.codec(), "Index"),
                                   options.metric, options.center)))) {}

Index::Index(std::unique_ptr<IndexCore> core) : core_(std::move(core)) {}
Index::Index(Index&&) noexcept = default;
Index& Index::operator=(Index&&) noexcept = default;
Index::~Index() = default;

IndexCore& detail::core_of(const Index& index) { return *index.core_; }

size_t Index::dim() const { return core_->schema().codec->dim(); }
const IndexOptions& Index::options() const { return core_->schema().options; }
size_t Index::size() const { return core_->snapshot()->size(); }
size_t Index::nbytes() const { return core_->snapshot()->bytes(); }
KeyType Index::id_type() const { return core_->snapshot()->id_type; }
KeyType Index::label_type() const { return core_->snapshot()->label_type; }

size_t Index::partitions() const {
  const auto snapshot = core_->snapshot();
  size_t total = 0;
  for (const Segment& segment : snapshot->segments)
    total += segment.cells ? segment.cells->size() : 0;
  return total;
}

void Index::add(const Rows& rows, const Keys& ids, const Keys& labels) {
  add_rows(*core_, rows, ids, labels, false);
}

void Index::upsert(const Rows& rows, const Keys& ids, const Keys& labels) {
  require(type_of(ids) != KeyType::none, "Index.upsert: ids are needed");
  add_rows(*core_, rows, ids, labels, true);
}

void Index::add_codes(const Quantizer& quantizer, std::span<const uint8_t> codes, const Keys& ids,
                      const Keys& labels) {
  const Wording wording{"Index.add_codes", "row", "; nothing was added"};
  const CodeFormat format(core_->schema().codec, {});
  require(quantizer.dim() == dim() && quantizer.options() == format.codec().options() &&
              quantizer.center().empty(),
          wording.operation,
          ": the quantizer needs the index's dim, bits, method, rotation, seed "
          "and outliers, and no center",
          wording.end);
  const size_t count = format.count(codes, wording.operation);
  check_key_counts(count, ids, labels, wording);
  if (count == 0) return;
  core_->change([&](Change& change) {
    append_codes(change.snapshot(), format, codes,
                 change.admit(count, ids, labels, false, wording.operation));
  });
}

size_t Index::remove(const Keys& ids) {
  size_t removed = 0;
  core_->change([&](Change& change) { removed = change.remove(ids); });
  return removed;
}

size_t Index::remove_label(const Key& label) {
  size_t removed = 0;
  core_->change([&](Change& change) { removed = change.remove_label(label); });
  return removed;
}

void Index::merge(const Index& other) {
  core_->change([&](Change& change) { change.merge(*other.core_->snapshot()); });
}

Results Index::search(const Rows& queries, size_t k, const SearchOptions& options) const {
  return detail::search(*core_->snapshot(), queries, k, options);
}

Results Index::range_search(const Rows& queries, float threshold,
                            const SearchOptions& options) const {
  return detail::range_search(*core_->snapshot(), queries, threshold, options);
}

bool Index::contains(const Key& id) const {
  const auto snapshot = core_->snapshot();
  return type_of(id) == snapshot->id_type && snapshot->find(view_of(id));
}

Keys Index::ids() const {
  const auto snapshot = core_->snapshot();
  Keys ids = empty_keys(snapshot->id_type);
  reserve(ids, snapshot->size());
  for (const Segment& segment : snapshot->segments) {
    for (size_t row = 0; row < segment.rows; ++row) {
      if (segment.is_live(row)) push_back(ids, (*segment.ids)[row]);
    }
  }
  return ids;
}

std::vector<std::optional<Key>> Index::labels(const Keys& ids) const {
  const auto snapshot = core_->snapshot();
  std::vector<std::optional<Key>> labels;
  for (const Place place : places_of(*snapshot, ids, "Index.labels")) {
    const std::optional<KeyView> label = snapshot->segments[place.segment].label(place.row);
    labels.push_back(label ? std::optional(to_key(snapshot->label_type, *label)) : std::nullopt);
  }
  return labels;
}

void Index::reconstruct(const Keys& ids, std::span<float> rows) const {
  const auto snapshot = core_->snapshot();
  const Codec& codec = snapshot->codec();
  require(rows.size() == size_of(ids) * dim(), "Index.reconstruct: the result needs room for ",
          size_of(ids), " x ", dim(), " values, got ", rows.size());
  const std::vector<Place> places = places_of(*snapshot, ids, "Index.reconstruct");
  parallel_ranges(
      places.size(), kEncodeRows, [&] { return RowDecoder(*snapshot); },
      [&](size_t first, size_t count, RowDecoder& decoder) {
        codec.rotator().inverse(
            decoder.rows(std::span(places).subspan(first, count), codec.rotated_dim()), count,
            {&rows[first * dim()], dim()});
      });
}

}  // namespace rotaq
