#include "index/change.h"

#include <algorithm>
#include <limits>

#include "base/check.h"
#include "base/parallel.h"
#include "index/rewrite.h"

namespace rotaq::detail {
namespace {

constexpr std::string_view kNothingAdded = "; nothing was added";

void check_lengths(const Keys& keys, std::string_view operation, std::string_view what) {
  for (size_t i = 0; type_of(keys) == KeyType::string && i < size_of(keys); ++i) {
    const size_t bytes = view_of(keys, i).text.size();
    require(bytes <= kMaxKeyBytes, operation, ": the ", what, " of row ", i, " has ", bytes,
            " bytes, above the limit of ", kMaxKeyBytes, kNothingAdded);
  }
}

void check_distinct(const Keys& ids, std::string_view operation) {
  const size_t count = size_of(ids);
  if (count == 1) return;
  KeySummary summary{type_of(ids)};
  for (size_t i = 0; i < count; ++i) summary.note(view_of(ids, i));
  const KeyColumn column(summary, count);
  for (size_t i = 0; i < count; ++i) column.set(i, view_of(ids, i));
  for (size_t i = 0; i < count; ++i) {
    const size_t last = column.find(view_of(ids, i), count).value_or(i);
    if (last == i) continue;
    fail(operation, ": rows ", i, " and ", last, " have the same id, ",
         quoted(type_of(ids), view_of(ids, i)), kNothingAdded);
  }
}

}  // namespace

Change::~Change() {
  for (const auto& [removals, row] : marks_) {
    std::atomic_ref(removals->write<uint32_t>()[row]).store(0, std::memory_order_relaxed);
  }
}

std::shared_ptr<const Snapshot> Change::keep() {
  marks_.clear();
  return std::move(snapshot_);
}

void Change::remove(Place place) {
  Segment& segment = snapshot_->segments[place.segment];
  if (marks_.size() == marks_.capacity()) marks_.reserve(2 * marks_.size() + 1);
  segment.remove(place.row);
  marks_.emplace_back(segment.removals, place.row);
}

void Change::note_id(KeyView id) {
  if (snapshot_->id_type != KeyType::integer || id.number < 0) return;
  snapshot_->next_id = std::max(snapshot_->next_id, static_cast<uint64_t>(id.number) + 1);
}

void Change::make_room_for_numbers(size_t count, std::string_view operation) const {
  constexpr uint64_t kEnd = uint64_t{1} << 63;
  require(count <= kEnd - snapshot_->next_id, operation,
          ": no numbers are left above the largest id, so give ids", kNothingAdded);
}

NewKeys Change::admit(size_t count, const Keys& ids, const Keys& labels, bool replace,
                      std::string_view operation) {
  Snapshot& next = *snapshot_;
  require(count < kMaxRows - next.size(), operation, ": an index holds fewer than ", kMaxRows,
          " rows");
  NewKeys keys{count, [&ids](size_t i) { return view_of(ids, i); }, {}};
  if (type_of(labels) != KeyType::none) {
    check_key_type(next.label_type, type_of(labels), operation, "labels");
    check_lengths(labels, operation, "label");
    next.label_type = type_of(labels);
    const size_t step = size_of(labels) == 1 ? 0 : 1;
    keys.label = [&labels, step](size_t i) { return view_of(labels, i * step); };
  }

  if (type_of(ids) == KeyType::none) {
    require(next.id_type != KeyType::string, operation,
            ": this index's ids are strings, so each row needs one", kNothingAdded);
    make_room_for_numbers(count, operation);
    keys.id = [first = next.next_id](size_t i) { return KeyView{static_cast<int64_t>(first + i)}; };
    next.id_type = KeyType::integer;
    next.next_id += count;
    return keys;
  }

  check_key_type(next.id_type, type_of(ids), operation, "ids");
  check_lengths(ids, operation, "id");
  check_distinct(ids, operation);
  next.id_type = type_of(ids);
  next.ids_given = true;
  if (replace && !keys.label && next.label_type != KeyType::none) {
    kept_labels_.resize(count);
    keys.label = [this](size_t i) {
      return kept_labels_[i] ? std::optional(view_of(*kept_labels_[i])) : std::nullopt;
    };
  }
  for (size_t i = 0; i < count; ++i) {
    const KeyView id = view_of(ids, i);
    require(id.number != -1, operation, ": row ", i, " has the id -1, which marks a missing result",
            kNothingAdded);
    note_id(id);
    const std::optional<Place> old = next.find(id);
    if (!old) continue;
    if (!replace) {
      fail(operation, ": row ", i, " has the id ", quoted(next.id_type, id),
           ", which exists; use upsert to replace it", kNothingAdded);
    }
    const auto label =
        kept_labels_.empty() ? std::nullopt : next.segments[old->segment].label(old->row);
    if (label) kept_labels_[i] = to_key(next.label_type, *label);
    remove(*old);
  }
  return keys;
}

size_t Change::remove(const Keys& ids) {
  if (size_of(ids) > 0) check_key_type(snapshot_->id_type, type_of(ids), "Index.remove", "ids");
  for (size_t i = 0; i < size_of(ids); ++i) {
    if (const std::optional<Place> place = snapshot_->find(view_of(ids, i))) remove(*place);
  }
  return marks_.size();
}

size_t Change::remove_label(const Key& label) {
  check_key_type(snapshot_->label_type, type_of(label), "Index.remove", "labels");
  for (uint32_t s = 0; s < snapshot_->segments.size(); ++s) {
    const Segment& segment = snapshot_->segments[s];
    const uint32_t entry = segment.label_entry(view_of(label));
    for (uint32_t row = 0; entry != 0 && row < segment.rows; ++row) {
      if (segment.labels->read<uint32_t>()[row] == entry && segment.is_live(row)) remove({s, row});
    }
  }
  return marks_.size();
}

void Change::merge(const Snapshot& other) {
  constexpr std::string_view kOperation = "Index.merge";
  Snapshot& next = *snapshot_;
  require(other.codec().dim() == next.codec().dim() && other.metric() == next.metric() &&
              other.codec().options() == next.codec().options(),
          kOperation,
          ": both indexes need the same dim, bits, metric, method, rotation, seed and "
          "outliers",
          kNothingAdded);
  if (other.size() == 0) return;
  require(other.size() < kMaxRows - next.size(), kOperation, ": an index holds fewer than ",
          kMaxRows, " rows");
  check_key_type(next.id_type, other.id_type, kOperation, "ids");
  check_key_type(next.label_type, other.label_type, kOperation, "labels");
  next.id_type = other.id_type;
  if (other.label_type != KeyType::none) next.label_type = other.label_type;
  const bool renumber = !next.ids_given && !other.ids_given;
  const auto shift = static_cast<int64_t>(renumber ? next.next_id : 0);
  if (renumber) make_room_for_numbers(other.next_id, kOperation);
  next.ids_given = !renumber;
  next.next_id = std::max(next.next_id, shift + other.next_id);

  auto centres = std::make_shared<Centres>(*next.centres);
  if (centres->size() == 1 && next.segments.empty())
    centres->set_anchor(other.centres->anchor().data());
  const std::vector<uint16_t> numbers = centres->adopt(*other.centres);
  // Copies first, since the other index goes on changing the columns that it has.
  Snapshot copies = other;
  for (uint32_t s = 0; s < other.segments.size(); ++s) {
    for (const Place place : renumber ? std::vector<Place>() : other.live_places(s, s + 1)) {
      if (!next.find(other.id(place))) continue;
      fail(kOperation, ": both indexes have the id ", quoted(next.id_type, other.id(place)),
           kNothingAdded);
    }
    copies.segments[s] = compact(other, s, shift);
    copies.segments[s] = rebase(copies, s, *centres, numbers);
  }
  next.centres = std::move(centres);
  next.rows_encoded += other.rows_encoded;
  next.segments.insert(next.segments.end(), copies.segments.begin(), copies.segments.end());
  std::ranges::stable_sort(next.segments, {},
                           [](const Segment& s) { return std::pair(!s.cells, !s.sorted); });
}

}  // namespace rotaq::detail
