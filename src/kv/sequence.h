#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <unordered_set>
#include <vector>

#include "base/bytes.h"
#include "kv/input.h"
#include "kv/slots.h"

namespace rotaq::detail {

// One cache's tokens in the host's memory. Copies share pages. Not thread-safe.
class Sequence : public Slots<Page> {
 public:
  explicit Sequence(std::shared_ptr<const PageFormat> format, size_t start = 0,
                    std::vector<Slot> slots = {}, std::vector<float> query_energy = {})
      : Slots(std::move(format), start, std::move(slots)), query_energy_(std::move(query_energy)) {}

  [[nodiscard]] std::span<const float> query_energy() const { return query_energy_; }
  // The memory that it holds, but for the shared objects in `counted`, to which it adds its own.
  [[nodiscard]] size_t bytes(std::unordered_set<const void*>& counted) const;

  // Appending has two steps. `stage` stores the tokens exactly, and if it throws, `crop` undoes it.
  void stage(const Input& keys, const Input& values);
  // `settle` encodes the pages that have left the recent window. `queries` are the last tokens'.
  // However the tokens were divided among calls, the codes are the same.
  void settle(const std::optional<Input>& queries);
  void reset() noexcept;

  // In store/kv_file.cc.
  void write(ByteWriter& writer) const;
  static Sequence read(ByteReader& reader);

 private:
  // The last slot, with a page that has room and that no other cache uses.
  Slot& writable_slot();

  std::vector<float> query_energy_;  // See `seal`.
};

}  // namespace rotaq::detail
