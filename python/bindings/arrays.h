#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "rotaq/rows.h"

// Between Python's arrays and the library's views. `what` starts an error's message, as in
// "Index.add: x".

namespace rotaq::python {

namespace nb = nanobind;

using AnyArray = nb::ndarray<nb::ro, nb::device::cpu>;
using Shape = std::vector<size_t>;

nb::handle numpy();
std::optional<Scalar> scalar_of(nb::dlpack::dtype type);

size_t to_size(int64_t value, std::string_view what);

// An array of a type that the library reads, aligned, with its last axis contiguous. Such an array
// of NumPy or PyTorch is not copied; anything else that holds real numbers is converted.
struct Numbers {
  Numbers(nb::handle object, std::string_view what);

  AnyArray array;
  Scalar type = Scalar::float32;
};

// One vector, or a matrix of them.
struct Vectors {
  Vectors(nb::handle object, std::string_view what);

  // The leading axes of a result: none for one vector.
  [[nodiscard]] Shape shape() const { return single ? Shape{} : Shape{rows.count}; }

  Numbers numbers;
  Rows rows;
  bool single;
};

// The bytes of an object with the buffer protocol, held for as long as this lives.
class ByteView {
 public:
  explicit ByteView(nb::handle object, bool writable = false);
  ByteView(const ByteView&) = delete;
  ByteView& operator=(const ByteView&) = delete;
  ~ByteView() { PyBuffer_Release(&view_); }

  [[nodiscard]] std::span<uint8_t> bytes() const {
    return {static_cast<uint8_t*>(view_.buf), static_cast<size_t>(view_.len)};
  }

 private:
  Py_buffer view_{};
};

// Codes of `size` bytes: a uint8 array of shape (size,) or (count, size), or raw bytes.
struct Codes {
  Codes(nb::handle object, size_t size, std::string_view what);

  [[nodiscard]] std::span<const uint8_t> bytes() const { return view.bytes(); }

  Shape shape;  // The leading axes of a result.
  ByteView view;
};

Shape operator+(Shape first, const Shape& second);

// A new NumPy array, and its values to fill.
template <class T>
struct Output {
  explicit Output(const Shape& shape);

  nb::object array;
  std::span<T> values;
};

nb::bytes to_python(const std::vector<uint8_t>& bytes);

}  // namespace rotaq::python
