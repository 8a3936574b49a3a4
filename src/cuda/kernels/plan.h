#pragma once

// A Codec as the kernels see it: plain values and tables in device memory.

#include <cstddef>
#include <cstdint>

#include "kv/layout.h"

namespace rotaq::detail::gpu {

inline constexpr int kLanes = 32;

// See HadamardPlan.
struct RotationPlan {
  int dim;
  int block;
  int blocks;
  int rounds;
  const uint32_t* sources;
  const float* factors;
};

// The encoder first finds a fixed-point value's rank: the number of its level, or for the trellis
// of the least of its four nearest. A bucket of values holds at most one step of the rank.
struct alignas(4) Bucket {
  int16_t rank;  // That of its first value.
  int16_t step;  // The first value with a higher one.
};

// The level of each subset that is nearest to the values of one rank.
struct alignas(16) Nearest {
  int32_t of_subset[4];
};

// (magnitude - 1) / 2 for 16 magnitudes, a byte each.
struct alignas(16) ByteTable {
  uint32_t words[4];
};

// See Run and Codebook.
struct RunPlan {
  ByteTable bytes;  // Only if the format is narrow.
  int first;
  int count;
  int offset;
  int width;
  float step;
  const int16_t* integers;
  const uint16_t* halves;  // The positive levels as float16.

  float fixed_point_limit;
  int bucket_shift;
  const Bucket* buckets;  // From the value -32768 on.
  const Nearest* nearest;
  // Whether the trellis's costs are plain, and its metrics never reach the limits of 16 bits.
  bool plain;

  [[nodiscard]] constexpr PlaneLayout layout() const {
    return {static_cast<size_t>(width), static_cast<size_t>(count)};
  }
  [[nodiscard]] constexpr int words() const { return (count + 31) / 32; }
  [[nodiscard]] constexpr int units() const { return (count + 127) / 128; }
};

struct CodecPlan {
  RotationPlan rotation;
  RunPlan runs[2];
  int run_count;
  bool trellis;
  bool unbiased;

  [[nodiscard]] constexpr int dim() const { return rotation.dim; }
  [[nodiscard]] constexpr const RunPlan& run_at(int coordinate) const {
    return runs[coordinate < runs[0].count ? 0 : 1];
  }
  // Whether every level is one byte from a ByteTable.
  [[nodiscard]] constexpr bool narrow() const { return trellis && runs[0].width <= 4; }
};

// The cost of a trellis branch whose level is this far from the value; see codec/encode.cc. Up to
// four bits, it is the plain one.
constexpr int plain_cost(int distance) { return (distance * distance + (1 << 14)) >> 15; }
constexpr int branch_cost(int distance, int width) {
  if (width <= 4) return plain_cost(distance);
  const int limit = 16383 >> (width - 4);
  const int size = distance < 0 ? -distance : distance;
  return plain_cost((size < limit ? size : limit) << (width - 4));
}

}  // namespace rotaq::detail::gpu
