#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace rotaq {

enum class Scalar : uint8_t { float32, float16, bfloat16, float64, int8, uint8 };

constexpr size_t size_of(Scalar type) {
  switch (type) {
    case Scalar::float64:
      return 8;
    case Scalar::float32:
      return 4;
    case Scalar::float16:
    case Scalar::bfloat16:
      return 2;
    default:
      return 1;
  }
}

/// A view of the caller's `count` x `dim` matrix. Each row's values are contiguous.
struct Rows {
  const void* data = nullptr;
  Scalar type = Scalar::float32;
  size_t count = 0;
  size_t dim = 0;
  ptrdiff_t stride = 0;  ///< Bytes from one row to the next.

  Rows() = default;
  Rows(const void* data, Scalar type, size_t count, size_t dim, ptrdiff_t stride)
      : data(data), type(type), count(count), dim(dim), stride(stride) {}
  Rows(const void* data, Scalar type, size_t count, size_t dim)
      : Rows(data, type, count, dim, static_cast<ptrdiff_t>(dim * size_of(type))) {}
  Rows(const float* data, size_t count, size_t dim) : Rows(data, Scalar::float32, count, dim) {}
  Rows(const double* data, size_t count, size_t dim) : Rows(data, Scalar::float64, count, dim) {}
  Rows(const int8_t* data, size_t count, size_t dim) : Rows(data, Scalar::int8, count, dim) {}
  Rows(const uint8_t* data, size_t count, size_t dim) : Rows(data, Scalar::uint8, count, dim) {}
  /// One vector.
  explicit Rows(std::span<const float> vector) : Rows(vector.data(), 1, vector.size()) {}

  [[nodiscard]] const void* row(size_t index) const {
    return static_cast<const char*>(data) + static_cast<ptrdiff_t>(index) * stride;
  }
  [[nodiscard]] Rows slice(size_t first, size_t rows) const {
    return {row(first), type, rows, dim, stride};
  }
};

}  // namespace rotaq
