#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "index/segment_writer.h"
#include "index/snapshot.h"

namespace rotaq::detail {

// The next state of an index, while a writer prepares it. Unless `keep` is called, the destructor
// undoes what it did to the columns that it shares with the published state.
class Change {
 public:
  explicit Change(const Snapshot& published) : snapshot_(std::make_shared<Snapshot>(published)) {}
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;
  ~Change();

  [[nodiscard]] Snapshot& snapshot() { return *snapshot_; }
  std::shared_ptr<const Snapshot> keep();

  // Checks the caller's keys for `count` new rows, and notes their kinds. With `replace` it removes
  // the rows whose ids come again; otherwise it refuses them. The result refers to the arguments.
  NewKeys admit(size_t count, const Keys& ids, const Keys& labels, bool replace,
                std::string_view operation);
  size_t remove(const Keys& ids);
  size_t remove_label(const Key& label);
  void merge(const Snapshot& other);

 private:
  void remove(Place place);
  void note_id(KeyView id);
  void make_room_for_numbers(size_t count, std::string_view operation) const;

  std::shared_ptr<Snapshot> snapshot_;
  std::vector<std::pair<SharedPart, uint32_t>> marks_;  // A segment's removals, and the row.
  std::vector<std::optional<Key>> kept_labels_;         // Those of the rows that are replaced.
};

}  // namespace rotaq::detail
