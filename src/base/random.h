#pragma once

#include <cstdint>

#include "rotaq/tiny.h"

namespace rotaq::detail {

// Seeded random numbers that are the same on every platform: they use only arithmetic that
// IEEE 754 rounds exactly. Different streams of one seed are independent.
class Random {
 public:
  explicit Random(uint64_t seed, uint32_t stream = 0) : bits_(seed, stream) {}

  uint32_t bits() { return bits_.next(); }
  uint32_t below(uint32_t bound) { return static_cast<uint32_t>((uint64_t{bits()} * bound) >> 32); }
  double uniform() { return (bits() + 0.5) * 0x1p-32; }  // In (0, 1).
  double gaussian();

 private:
  tiny::RandomBits bits_;
  double spare_ = 0;  // Gaussians come in pairs, and are never zero.
};

}  // namespace rotaq::detail
