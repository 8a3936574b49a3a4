#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <string_view>

#include "arrays.h"
#include "rotaq/index.h"

// Between Python's integers and strings and the library's ids and labels.

namespace rotaq::python {

// Empty unless the object is a string or an integer of 64 bits.
std::optional<Key> as_key(nb::handle object);
Key to_key(nb::handle object, std::string_view what);
// From None, one key, an array or any iterable.
Keys to_keys(nb::handle object, std::string_view what);

nb::object to_python(const Key& key);

// A new array of ids: int64, or objects for strings. It starts with -1 or None everywhere.
class IdArray {
 public:
  IdArray(const Keys& keys, const Shape& shape);
  // Copies `count` of the keys from `first` to the flat position `to`.
  void copy(size_t first, size_t count, size_t to);

  nb::object array;

 private:
  const Keys& keys_;
  std::span<int64_t> numbers_;
  nb::object flat_;
};

}  // namespace rotaq::python
