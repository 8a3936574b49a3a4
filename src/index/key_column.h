#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>

#include "base/fork_safe_mutex.h"
#include "base/memory.h"
#include "index/keys.h"
#include "index/part.h"

namespace rotaq::detail {

// What a column must be able to hold, to take the keys noted here in their order.
struct KeySummary {
  void note(KeyView key) {
    if (count == 0) least = most = key.number;
    consecutive &= count == 0 || (key.number > most && key.number - 1 == most);
    least = std::min(least, key.number);
    most = std::max(most, key.number);
    text_bytes += key.text.size();
    ++count;
  }
  // Whether a T holds each key less `base`.
  template <class T>
  [[nodiscard]] bool fits(int64_t base) const {
    return least >= base && static_cast<uint64_t>(most) - static_cast<uint64_t>(base) <=
                                std::numeric_limits<T>::max();
  }

  KeyType type = KeyType::none;
  size_t count = 0;
  int64_t least = 0;
  int64_t most = 0;
  bool consecutive = true;
  size_t text_bytes = 0;
};

// Keys in the order of their arrival, and a map from key to position that is built at first use.
// One thread may append while others read the positions that they know of.
class KeyColumn {
 public:
  // Files store these by number.
  enum class Form : uint8_t {
    counted,  // first, first + 1 ...; nothing is stored.
    near,     // uint16_t values, to add to `first`.
    narrow,   // uint32_t values.
    wide,     // int64_t values.
    text,     // The uint64_t end of each key in `text`.
  };

  // Empty, for the keys that `summary` describes and for others like them up to `capacity`.
  KeyColumn(const KeySummary& summary, size_t capacity);
  // Stored keys.
  KeyColumn(Form form, int64_t first, size_t count, SharedPart values, SharedPart text);

  [[nodiscard]] static size_t value_bytes(Form form);
  [[nodiscard]] Form form() const { return form_; }
  [[nodiscard]] int64_t first() const { return first_; }
  [[nodiscard]] const Part& values() const { return *values_; }
  [[nodiscard]] const Part& text() const { return *text_; }
  // These three are about the first `count` keys.
  [[nodiscard]] size_t text_bytes(size_t count) const;
  [[nodiscard]] size_t bytes(size_t count) const;
  [[nodiscard]] bool can_append(size_t count, const KeySummary& more) const;

  [[nodiscard]] KeyView operator[](size_t position) const;
  // Positions are set in order, and only those that no reader knows of.
  void set(size_t position, KeyView key) const;
  // The last position below `count` that holds `key`.
  [[nodiscard]] std::optional<uint32_t> find(KeyView key, size_t count) const;
  // The same for each key, or kAbsent. The look-ups' cache misses overlap.
  void find_all(const Keys& keys, size_t count, uint32_t* positions) const;
  static constexpr uint32_t kAbsent = std::numeric_limits<uint32_t>::max();

 private:
  [[nodiscard]] uint32_t* home_of(KeyView key) const;
  [[nodiscard]] uint32_t& slot_of(KeyView key, uint32_t* home) const;
  [[nodiscard]] uint32_t counted_position(KeyView key, size_t count) const;
  [[nodiscard]] uint32_t mapped_position(KeyView key, uint32_t* home, size_t count) const;
  void map_keys(size_t count) const;

  Form form_;
  int64_t first_;
  size_t capacity_;
  SharedPart values_;
  SharedPart text_;

  // Entries are a position plus one, and zero for none.
  mutable ForkSafeMutex mutex_;
  mutable Pages slots_;    // Open addressing: each key's last position.
  mutable Pages earlier_;  // By position: the one before with the same key.
  mutable size_t mapped_ = 0;
};

}  // namespace rotaq::detail
