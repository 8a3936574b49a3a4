#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <unordered_set>
#include <vector>

#include "base/bytes.h"
#include "kv/input.h"
#include "kv/page.h"

namespace rotaq::detail {

// The pages of one cache, in order: exact first tokens, coded pages, exact recent ones. A token is
// encoded once: cropping into a coded page only shortens it, and the next token starts a new page.
// Copies share pages. Not thread-safe.
class Sequence {
 public:
  explicit Sequence(std::shared_ptr<const PageFormat> format) : format_(std::move(format)) {}
  Sequence(std::shared_ptr<const PageFormat> format, size_t start, std::vector<Slot> slots,
           std::vector<float> query_energy)
      : format_(std::move(format)),
        slots_(std::move(slots)),
        start_(start),
        query_energy_(std::move(query_energy)) {}

  [[nodiscard]] const PageFormat& format() const { return *format_; }
  [[nodiscard]] std::span<const Slot> slots() const { return slots_; }
  [[nodiscard]] std::span<const float> query_energy() const { return query_energy_; }
  [[nodiscard]] size_t start() const { return start_; }
  [[nodiscard]] size_t size() const { return slots_.empty() ? start_ : slots_.back().end(); }
  // The memory that it holds, but for the shared objects in `counted`, to which it adds its own.
  [[nodiscard]] size_t bytes(std::unordered_set<const void*>& counted) const;

  // Appending has two steps. `stage` stores the tokens exactly, and if it throws, `crop` undoes it.
  void stage(const Input& keys, const Input& values);
  // `settle` encodes the pages that have left the recent window. `queries` are the last tokens'.
  // However the tokens were divided among calls, the codes are the same.
  void settle(const std::optional<Input>& queries);
  // Whether `settle` would encode anything after this many more tokens.
  [[nodiscard]] bool may_seal_after(size_t tokens) const;

  // `tokens` is from start() to size().
  void crop(size_t tokens) noexcept;
  void forget(size_t position) noexcept;
  void reset() noexcept;

  // In store/kv_file.cc.
  void write(ByteWriter& writer) const;
  static Sequence read(ByteReader& reader);

 private:
  // The first slot that is exact and not among the first tokens, or the number of slots.
  [[nodiscard]] size_t first_recent() const;
  // The last slot, with a page that has room and that no other cache uses.
  Slot& writable_slot();
  void observe(const Input& queries);

  std::shared_ptr<const PageFormat> format_;
  std::vector<Slot> slots_;
  size_t start_ = 0;
  std::vector<float> query_energy_;  // See `seal`.
};

}  // namespace rotaq::detail
