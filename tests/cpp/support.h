#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/random.h"
#include "rotaq/quantizer.h"
#include "rotaq/runtime.h"

namespace rotaq::test {

// The longest tests do less under a sanitizer or an emulator.
#ifdef NDEBUG
inline constexpr bool kThorough = true;
#else
inline constexpr bool kThorough = false;
#endif

struct Matrix {
  Matrix(size_t count, size_t dim) : count(count), dim(dim), values(count * dim) {}

  std::span<float> operator[](size_t r) { return {values.data() + r * dim, dim}; }
  std::span<const float> operator[](size_t r) const { return {values.data() + r * dim, dim}; }
  [[nodiscard]] Rows rows() const { return {values.data(), count, dim}; }

  size_t count;
  size_t dim;
  std::vector<float> values;
};

inline Matrix gaussian(size_t count, size_t dim, uint64_t seed = 1) {
  Matrix matrix(count, dim);
  detail::Random random(seed, 1000);
  for (float& value : matrix.values) value = static_cast<float>(random.gaussian());
  return matrix;
}

inline double dot(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += double{a[i]} * b[i];
  return sum;
}

inline double length(std::span<const float> a) { return std::sqrt(dot(a, a)); }

inline double squared_distance(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += (double{a[i]} - b[i]) * (double{a[i]} - b[i]);
  return sum;
}

inline std::vector<uint8_t> encode(const Quantizer& quantizer, const Matrix& x) {
  std::vector<uint8_t> codes(x.count * quantizer.code_size());
  quantizer.encode(x.rows(), codes);
  return codes;
}

inline Matrix decode(const Quantizer& quantizer, std::span<const uint8_t> codes) {
  Matrix x(codes.size() / quantizer.code_size(), quantizer.dim());
  quantizer.decode(codes, x.values);
  return x;
}

inline Matrix rotate(const Quantizer& quantizer, const Matrix& x) {
  Matrix rotated(x.count, quantizer.rotated_dim());
  quantizer.rotate(x.rows(), rotated.values);
  return rotated;
}

// Runs `body` once on each instruction set of this processor.
template <class Body>
void on_each_isa(const Body& body) {
  const std::string_view before = isa();
  for (const std::string_view name : supported_isas()) {
    SCOPED_TRACE(name);
    set_isa(name);
    body();
  }
  set_isa(before);
}

template <class Error = std::invalid_argument>
auto fails_with(const std::string& text) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(text));
}

inline constexpr Method kMethods[] = {Method::trellis, Method::unbiased, Method::mse, Method::prod};
inline constexpr Rotation kRotations[] = {Rotation::hadamard, Rotation::dense,
                                          Rotation::padded_hadamard, Rotation::rotor};
inline constexpr Metric kMetrics[] = {Metric::cosine, Metric::ip, Metric::l2};

inline std::string describe(size_t dim, const CodecOptions& options) {
  return (testing::Message() << "dim " << dim << ", " << options.bits << " bits, "
                             << name(options.method) << ", " << name(options.rotation))
      .GetString();
}

}  // namespace rotaq::test
