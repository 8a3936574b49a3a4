#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace rotaq {

inline constexpr size_t kMaxDim = 65536;
/// The limit for `Rotation::dense` and `Method::prod`, which hold a dim x dim matrix.
inline constexpr size_t kMaxDenseDim = 8192;
/// The limit on a vector's length, under which no score overflows float32.
inline constexpr double kMaxNorm = 1e18;

// Files store these enumerators by number.

enum class Method : uint8_t {
  trellis = 0,   ///< Trellis-coded levels and an unbiased scale: the least error for the bits.
  unbiased = 1,  ///< Lloyd-Max levels and an unbiased scale (DRIVE, EDEN).
  mse = 2,       ///< Lloyd-Max levels (TurboQuant's mse).
  prod = 3,      ///< mse with one bit less, then QJL of what is left (TurboQuant's prod).
};

enum class Rotation : uint8_t {
  hadamard = 0,         ///< Three rounds of signs and Hadamard blocks; any dimension, no padding.
  dense = 1,            ///< A uniformly random orthogonal matrix (TurboQuant).
  padded_hadamard = 2,  ///< Padding to a power of two, signs, one transform (Fast-TurboQuant).
  rotor = 3,            ///< A random rotation of each three coordinates (RotorQuant).
};

enum class Metric : uint8_t {
  cosine = 0,  ///< Similarity in [-1, 1]; larger is nearer.
  ip = 1,      ///< Inner product; larger is nearer.
  l2 = 2,      ///< Squared Euclidean distance; smaller is nearer.
};

std::string_view name(Method method);
std::string_view name(Rotation rotation);
std::string_view name(Metric metric);
Method parse_method(std::string_view text);
Rotation parse_rotation(std::string_view text);
Metric parse_metric(std::string_view text);

/// What decides the code of a vector. Equal options give equal codes on every machine.
struct CodecOptions {
  /// Bits a coordinate, from 1 to 8, scales not counted. A fraction gives that share of the
  /// rotated coordinates one more bit, in groups of eight.
  double bits = 4;
  Method method = Method::trellis;
  Rotation rotation = Rotation::hadamard;
  uint64_t seed = 0;
  /// TurboQuant's form of a fractional width: these input channels get the extra bit, with a
  /// rotation and a scale of their own. See `outlier_channels`.
  std::vector<uint32_t> outliers = {};

  bool operator==(const CodecOptions&) const = default;
};

}  // namespace rotaq
