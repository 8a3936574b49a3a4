#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <variant>

#include "base/bytes.h"
#include "rotaq/index.h"

namespace rotaq::detail {

// An id or label of either kind, without its memory. The other kind's field is zero or empty.
struct KeyView {
  int64_t number = 0;
  std::string_view text = {};

  bool operator==(const KeyView&) const = default;

  struct Hash {
    size_t operator()(const KeyView& key) const {
      return checksum(key.text.empty() ? bytes_of(&key.number, 1)
                                       : bytes_of(key.text.data(), key.text.size()));
    }
  };
};

inline KeyType type_of(const Keys& keys) { return static_cast<KeyType>(keys.index()); }
inline KeyType type_of(const Key& key) { return static_cast<KeyType>(key.index() + 1); }

inline size_t size_of(const Keys& keys) {
  if (const auto* numbers = std::get_if<1>(&keys)) return numbers->size();
  if (const auto* texts = std::get_if<2>(&keys)) return texts->size();
  return 0;
}

inline KeyView view_of(const Keys& keys, size_t i) {
  if (const auto* numbers = std::get_if<1>(&keys)) return {(*numbers)[i]};
  return {0, std::get<2>(keys)[i]};
}

inline KeyView view_of(const Key& key) {
  if (const auto* number = std::get_if<0>(&key)) return {*number};
  return {0, std::get<1>(key)};
}

// No keys yet, of this type; integers if it is undecided.
inline Keys empty_keys(KeyType type) {
  return type == KeyType::string ? Keys(std::in_place_index<2>) : Keys(std::in_place_index<1>);
}

inline void reserve(Keys& keys, size_t count) {
  if (auto* numbers = std::get_if<1>(&keys)) return numbers->reserve(count);
  std::get<2>(keys).reserve(count);
}

inline void push_back(Keys& keys, KeyView key) {
  if (auto* numbers = std::get_if<1>(&keys)) return numbers->push_back(key.number);
  std::get<2>(keys).emplace_back(key.text);
}

inline Key to_key(KeyType type, KeyView key) {
  return type == KeyType::string ? Key(std::string(key.text)) : Key(key.number);
}

// For messages.
inline std::string quoted(KeyType type, KeyView key) {
  return type == KeyType::string ? concat('\'', key.text, '\'') : concat(key.number);
}

// Throws unless keys of type `given` suit an index whose `what` ("ids", "labels") are `held`.
inline void check_key_type(KeyType held, KeyType given, std::string_view operation,
                           std::string_view what) {
  const auto plural = [](KeyType type) { return type == KeyType::string ? "strings" : "integers"; };
  require(held == KeyType::none || given == KeyType::none || held == given, operation,
          ": this index's ", what, " are ", plural(held), ", got ", plural(given));
}

}  // namespace rotaq::detail
