#include "arrays.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string>

#include "base/check.h"

namespace rotaq::python {
namespace {

using detail::concat;
using detail::require;

bool view_directly(nb::handle object, AnyArray& array) {
  if (!nb::try_cast(object, array, false) || !array.is_valid()) return false;
  const std::optional<Scalar> type = scalar_of(array.dtype());
  const size_t last = array.ndim() - 1;
  return type && reinterpret_cast<uintptr_t>(array.data()) % size_of(*type) == 0 &&
         (array.ndim() == 0 || array.shape(last) <= 1 || array.size() == 0 ||
          array.stride(last) == 1);
}

std::string text_of(nb::handle object) { return nb::str(object).c_str(); }

// Checks an array of codes and notes its leading axes. Returns an object with contiguous bytes.
nb::object contiguous_codes(nb::handle object, size_t size, std::string_view what, Shape& shape) {
  if (PyBytes_Check(object.ptr()) || PyByteArray_Check(object.ptr()) ||
      PyMemoryView_Check(object.ptr())) {
    const size_t bytes = ByteView(object).bytes().size();
    require(bytes % size == 0, what, " must hold ", size, " bytes each, got ", bytes, " in all");
    shape = {bytes / size};
    return nb::borrow(object);
  }
  nb::object array = numpy().attr("ascontiguousarray")(object);
  AnyArray view;
  if (!nb::try_cast(array, view, false) || scalar_of(view.dtype()) != Scalar::uint8) {
    throw nb::type_error(
        concat(what, " must be uint8, got ", text_of(array.attr("dtype"))).c_str());
  }
  if (view.ndim() > 2 || view.shape(view.ndim() - 1) != size) {
    detail::fail(what, " must have shape (n, ", size, "), got ", text_of(array.attr("shape")));
  }
  if (view.ndim() == 2) shape = {view.shape(0)};
  return array;
}

}  // namespace

std::optional<Scalar> scalar_of(nb::dlpack::dtype type) {
  using Code = nb::dlpack::dtype_code;
  const auto is = [&](Code code, int bits) {
    return type.code == static_cast<uint8_t>(code) && type.bits == bits;
  };
  if (is(Code::Float, 32)) return Scalar::float32;
  if (is(Code::Float, 16)) return Scalar::float16;
  if (is(Code::Bfloat, 16)) return Scalar::bfloat16;
  if (is(Code::Float, 64)) return Scalar::float64;
  if (is(Code::Int, 8)) return Scalar::int8;
  if (is(Code::UInt, 8)) return Scalar::uint8;
  return std::nullopt;
}

nb::handle numpy() {
  // Guarded by the GIL. A static's own guard could deadlock, since importing releases the GIL.
  static PyObject* module = nullptr;
  if (module == nullptr) module = nb::module_::import_("numpy").release().ptr();
  return module;
}

size_t to_size(int64_t value, std::string_view what) {
  require(value >= 0, what, " must not be negative, got ", value);
  return static_cast<size_t>(value);
}

Numbers::Numbers(nb::handle object, std::string_view what) {
  // A tensor makes its own copy, since NumPy has no bfloat16.
  if (!view_directly(object, array) &&
      !(nb::hasattr(object, "contiguous") && nb::hasattr(object, "__dlpack__") &&
        view_directly(object.attr("contiguous")(), array))) {
    const nb::object given = numpy().attr("asarray")(object);
    const nb::object dtype = given.attr("dtype");
    if (std::string_view("biuf").find(text_of(dtype.attr("kind"))) == std::string_view::npos) {
      throw nb::type_error(concat(what, " must hold real numbers, got ", text_of(dtype)).c_str());
    }
    const char* wanted = nb::cast<int>(dtype.attr("itemsize")) > 4 ? "float64" : "float32";
    view_directly(numpy().attr("require")(given, wanted, "CA"), array);
  }
  type = scalar_of(array.dtype()).value_or(Scalar::float32);
}

Vectors::Vectors(nb::handle object, std::string_view what)
    : numbers(object, what), single(numbers.array.ndim() == 1) {
  const AnyArray& array = numbers.array;
  require(array.ndim() == 1 || array.ndim() == 2, what, " must be a vector or a matrix, got ",
          array.ndim(), " axes");
  rows = Rows(array.data(), numbers.type, single ? 1 : array.shape(0), array.shape(single ? 0 : 1));
  if (!single) rows.stride = array.stride(0) * static_cast<ptrdiff_t>(size_of(numbers.type));
}

ByteView::ByteView(nb::handle object, bool writable) {
  if (PyObject_GetBuffer(object.ptr(), &view_, writable ? PyBUF_WRITABLE : PyBUF_SIMPLE) != 0) {
    throw nb::python_error();
  }
}

Codes::Codes(nb::handle object, size_t size, std::string_view what)
    : view(contiguous_codes(object, size, what, shape)) {}

Shape operator+(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

template <class T>
Output<T>::Output(const Shape& shape) {
  constexpr const char* kType = std::is_same_v<T, float>     ? "f"
                                : std::is_same_v<T, int64_t> ? "i8"
                                                             : "B";
  array = numpy().attr("empty")(shape, kType);
  const std::span<uint8_t> bytes = ByteView(array, true).bytes();
  values = {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
}

template struct Output<float>;
template struct Output<int64_t>;
template struct Output<uint8_t>;

nb::bytes to_python(const std::vector<uint8_t>& bytes) {
  return nb::bytes(bytes.data(), bytes.size());
}

}  // namespace rotaq::python
