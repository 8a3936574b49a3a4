#pragma once

#include <memory>
#include <mutex>
#include <utility>

#include "base/fork_safe_mutex.h"
#include "index/change.h"
#include "index/settle.h"
#include "index/snapshot.h"

namespace rotaq::detail {

struct Files;  // The store's record of the files that an index was loaded from or saved to.

// An Index's state: the published snapshot, and the locks around replacing it.
class IndexCore {
 public:
  explicit IndexCore(std::shared_ptr<const Snapshot> snapshot)
      : schema_(snapshot->schema), published_(std::move(snapshot)) {}

  [[nodiscard]] const Schema& schema() const { return *schema_; }

  [[nodiscard]] std::shared_ptr<const Snapshot> snapshot() const {
    const std::lock_guard lock(publishing_);
    return published_;
  }

  // Calls edit(change) with other writers shut out, and publishes the result unless that throws.
  template <class Edit>
  std::shared_ptr<const Snapshot> change(const Edit& edit) {
    const std::lock_guard lock(writing_);
    Change change(*snapshot());
    edit(change);
    settle(change.snapshot(), limits);
    std::shared_ptr<const Snapshot> other =
        change.keep();  // The old one is freed outside the lock.
    const std::lock_guard publish(publishing_);
    published_.swap(other);
    return published_;
  }

  SettleLimits limits;
  ForkSafeMutex saving;  // Guards `files`.
  std::shared_ptr<Files> files;

 private:
  std::shared_ptr<const Schema> schema_;
  ForkSafeMutex writing_;
  mutable ForkSafeMutex publishing_;
  std::shared_ptr<const Snapshot> published_;
};

}  // namespace rotaq::detail
