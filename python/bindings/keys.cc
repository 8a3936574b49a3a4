#include "keys.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/check.h"

namespace rotaq::python {
namespace {

using detail::concat;

// Any bytes that C++ stored, and any file name, make the trip both ways.
constexpr const char* kLossless = "surrogateescape";

nb::object checked(PyObject* object) {
  if (object == nullptr) throw nb::python_error();
  return nb::steal(object);
}

nb::object text_to_python(const std::string& text) {
  return checked(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), kLossless));
}

bool is_integer(nb::handle object) {
  return PyLong_Check(object.ptr()) ? !PyBool_Check(object.ptr())
                                    : nb::isinstance(object, numpy().attr("integer"));
}

std::vector<int64_t> array_to_numbers(nb::handle array, bool is_unsigned, std::string_view what) {
  const nb::object values = numpy().attr("require")(array, "i8", "CA");
  const ByteView view(values);
  const auto* first = reinterpret_cast<const int64_t*>(view.bytes().data());
  const size_t count = view.bytes().size() / sizeof(int64_t);
  std::vector<int64_t> numbers(first, first + count);
  for (size_t i = 0; is_unsigned && i < numbers.size(); ++i) {
    detail::require(numbers[i] >= 0, what, " must fit in a signed 64-bit integer, got ",
                    static_cast<uint64_t>(numbers[i]));
  }
  return numbers;
}

}  // namespace

std::optional<Key> as_key(nb::handle object) {
  if (PyUnicode_Check(object.ptr())) {
    const nb::bytes bytes(checked(PyUnicode_AsEncodedString(object.ptr(), "utf-8", kLossless)));
    return std::string(bytes.c_str(), bytes.size());
  }
  int64_t number = 0;
  if (is_integer(object) && nb::try_cast(nb::int_(object), number)) return number;
  return std::nullopt;
}

Key to_key(nb::handle object, std::string_view what) {
  if (std::optional<Key> key = as_key(object)) return std::move(*key);
  if (is_integer(object)) {
    detail::fail(what, " must fit in a signed 64-bit integer, got ", nb::str(object).c_str());
  }
  throw nb::type_error(
      concat(what, " must be integers or strings, got ", nb::inst_name(object).c_str()).c_str());
}

Keys to_keys(nb::handle object, std::string_view what) {
  if (object.is_none()) return {};
  nb::object items = nb::borrow(object);
  if (!PyList_CheckExact(object.ptr()) && nb::hasattr(object, "__array__")) {
    const nb::object array = numpy().attr("asarray")(object);
    const auto axes = nb::cast<int>(array.attr("ndim"));
    detail::require(axes <= 1, what, " must have one axis, got ", axes);
    const char kind = nb::str(array.attr("dtype").attr("kind")).c_str()[0];
    if (kind == 'i' || kind == 'u') return array_to_numbers(array, kind == 'u', what);
    items = array.attr("tolist")();
  }
  if (PyUnicode_Check(items.ptr()) || PyBytes_Check(items.ptr()) ||
      !nb::isinstance<nb::iterable>(items)) {
    items = nb::make_tuple(items);
  }
  std::vector<int64_t> numbers;
  std::vector<std::string> texts;
  for (const nb::handle item : items) {
    Key key = to_key(item, what);
    if (const auto* number = std::get_if<int64_t>(&key)) {
      numbers.push_back(*number);
    } else {
      texts.push_back(std::get<std::string>(std::move(key)));
    }
  }
  if (texts.empty()) return numbers;
  if (numbers.empty()) return texts;
  throw nb::type_error(concat(what, " must be all integers or all strings").c_str());
}

nb::object to_python(const Key& key) {
  if (const auto* number = std::get_if<int64_t>(&key)) return nb::int_(*number);
  return text_to_python(std::get<std::string>(key));
}

IdArray::IdArray(const Keys& keys, const Shape& shape) : keys_(keys) {
  if (std::holds_alternative<std::vector<std::string>>(keys)) {
    array = numpy().attr("empty")(shape, "O");
    flat_ = array.attr("reshape")(-1);
    return;
  }
  const Output<int64_t> out(shape);
  array = out.array;
  numbers_ = out.values;
  std::ranges::fill(numbers_, -1);
}

void IdArray::copy(size_t first, size_t count, size_t to) {
  if (const auto* numbers = std::get_if<std::vector<int64_t>>(&keys_)) {
    std::copy_n(numbers->data() + first, count, numbers_.data() + to);
    return;
  }
  for (size_t i = 0; i < count; ++i) {
    flat_[nb::int_(to + i)] = text_to_python(std::get<std::vector<std::string>>(keys_)[first + i]);
  }
}

}  // namespace rotaq::python
