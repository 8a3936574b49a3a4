#pragma once

#include <cstddef>

namespace rotaq::detail {

// Rows of a matrix whose shape the code around it knows.
template <class T>
struct Strided {
  T* data;
  size_t stride;  // In values of T.

  constexpr T* operator[](size_t row) const { return data + row * stride; }
  [[nodiscard]] constexpr Strided columns_from(size_t column) const {
    return {data + column, stride};
  }
  [[nodiscard]] constexpr Strided rows_from(size_t row) const { return {(*this)[row], stride}; }
  operator Strided<const T>() const { return {data, stride}; }  // NOLINT(*-explicit-constructor)
};

}  // namespace rotaq::detail
