#pragma once

#include <memory>
#include <optional>
#include <unordered_set>

#include "cuda/kernels/pages.h"
#include "cuda/tables.h"
#include "kv/sequence.h"

namespace rotaq::detail::gpu {

// A PageFormat on one device. Immutable.
struct DeviceFormat {
  // Equal arguments get the same object. Throws if the device does not serve the format.
  static std::shared_ptr<const DeviceFormat> make(std::shared_ptr<const PageFormat> host,
                                                  int device);

  std::shared_ptr<const PageFormat> host;
  int device = 0;
  Tables tables;
  PagePlan plan{};
};

// See detail::Balance and detail::Page, whose bytes these have.
struct Balance {
  size_t first;
  Memory factors;
};

struct Page {
  bool coded;
  size_t capacity;
  Memory bytes;
  std::shared_ptr<const Balance> balance;
};

// detail::Sequence on a device. The host keeps the list of pages, and the kernels read a copy.
// Every call needs the device to be the current one.
class Sequence : public Slots<Page> {
 public:
  Sequence(std::shared_ptr<const DeviceFormat> format, Stream stream);
  Sequence(const Sequence& other);
  Sequence& operator=(const Sequence&) = delete;
  ~Sequence() = default;

  // `host` has this one's format.
  void upload(const detail::Sequence& host);
  [[nodiscard]] detail::Sequence download() const;

  [[nodiscard]] const DeviceFormat& device_format() const { return *device_format_; }
  [[nodiscard]] const Table* table() const { return table_.data<Table>(); }
  [[nodiscard]] size_t coded_pages() const {
    return published_.first_recent - published_.first_coded;
  }
  [[nodiscard]] size_t bytes(std::unordered_set<const void*>& counted) const;

  // Makes a stream the one that all later work is queued on, after the work so far.
  void use(Stream stream) const;

  // Makes room for more tokens, which the caller must then `stage` at the place returned.
  StageJob::Place grow(size_t tokens);
  // Encodes the pages that have left the recent window. `queries` are the last tokens', if any.
  void settle(const std::optional<cuda::Input>& queries);
  // The queries' energy, for the caller to update.
  float* writable_energy();

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
  void crop(size_t tokens);
  void forget(size_t position);
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)
  void reset();

  // What a failed change goes back to. It shares the pages, which keeps them as they are.
  struct Saved {
    std::vector<SlotOf<Page>> slots;
    std::shared_ptr<Memory> energy;
  };
  [[nodiscard]] Saved save() const { return {slots_, energy_}; }
  void restore(Saved saved);

 private:
  [[nodiscard]] std::shared_ptr<Page> new_page(bool coded, size_t capacity) const;
  [[nodiscard]] std::shared_ptr<Balance> new_balance(size_t first) const;
  // Brings the device's table up to date, given that the slots before `changed` are as they were.
  void publish(size_t changed);

  std::shared_ptr<const DeviceFormat> device_format_;
  std::shared_ptr<Queue> queue_;  // Shared with copies, as their pages are.
  std::shared_ptr<Memory> energy_;
  Memory table_;
  Memory entries_;
  Table published_{};
};

}  // namespace rotaq::detail::gpu
