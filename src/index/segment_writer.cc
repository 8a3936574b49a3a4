#include "index/segment_writer.h"

#include <limits>
#include <unordered_map>
#include <vector>

namespace rotaq::detail {
namespace {

// What a segment needs, to take some keys after those that it holds.
class KeyPlan {
 public:
  KeyPlan(const Snapshot& snapshot, const NewKeys& keys, const Segment& segment)
      : keys_(keys), ids_{snapshot.id_type}, names_{snapshot.label_type} {
    for (size_t i = 0; i < keys.count; ++i) ids_.note(keys.id(i));
    if (!keys.label) return;
    std::unordered_map<KeyView, uint32_t, KeyView::Hash> entry_of;
    for (size_t i = 0; i < keys.count; ++i) {
      const std::optional<KeyView> label = keys.label(i);
      if (!label) continue;
      uint32_t& entry = entry_of[*label];
      if (entry == 0) entry = segment.label_entry(*label);
      if (entry == 0) {
        names_.note(*label);
        new_names_.push_back(*label);
        entry = static_cast<uint32_t>(segment.label_count + new_names_.size());
      }
      entries_.resize(keys.count);
      entries_[i] = entry;
    }
    // Labels come in any order, so their column takes any.
    names_.consecutive = false;
    names_.least = std::numeric_limits<int64_t>::min();
    names_.most = std::numeric_limits<int64_t>::max();
  }

  [[nodiscard]] bool fits(const Segment& segment) const {
    return segment.ids->can_append(segment.rows, ids_) &&
           (entries_.empty() ||
            (segment.labels && segment.label_names->can_append(segment.label_count, names_)));
  }

  void allocate(Segment& segment) const {
    segment.ids = std::make_shared<KeyColumn>(ids_, segment.capacity);
    if (entries_.empty()) return;
    segment.labels = std::make_shared<Part>(segment.capacity * sizeof(uint32_t));
    segment.label_names =
        std::make_shared<KeyColumn>(names_, names_.count + segment.capacity - keys_.count);
  }

  void write(Segment& segment) const {
    for (size_t i = 0; i < keys_.count && segment.ids->form() != KeyColumn::Form::counted; ++i) {
      segment.ids->set(segment.rows + i, keys_.id(i));
    }
    for (const KeyView name : new_names_) segment.label_names->set(segment.label_count++, name);
    for (size_t i = 0; i < keys_.count && segment.labels; ++i) {
      segment.labels->write<uint32_t>()[segment.rows + i] = entries_.empty() ? 0 : entries_[i];
    }
  }

 private:
  const NewKeys& keys_;
  KeySummary ids_;
  KeySummary names_;
  std::vector<KeyView> new_names_;
  std::vector<uint32_t> entries_;  // Empty if no row has a label.
};

}  // namespace

bool append_keys(const Snapshot& snapshot, const NewKeys& keys, Segment& segment) {
  if (segment.rows + keys.count > segment.capacity) return false;
  const KeyPlan plan(snapshot, keys, segment);
  if (!plan.fits(segment)) return false;
  plan.write(segment);
  return true;
}

Segment start_segment(const Snapshot& snapshot, const NewKeys& keys, size_t spare) {
  Segment segment;
  segment.capacity = keys.count + spare;
  segment.blocks = std::make_shared<Part>(snapshot.layout().bytes_for(segment.capacity));
  segment.blocks->expect_use(snapshot.layout().bytes_for(keys.count));
  const KeyPlan plan(snapshot, keys, segment);
  plan.allocate(segment);
  plan.write(segment);
  return segment;
}

}  // namespace rotaq::detail
