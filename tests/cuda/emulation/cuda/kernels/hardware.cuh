#pragma once

// src/cuda/kernels/hardware.cuh in plain C++.

#include <cuda_runtime.h>

#include <array>
#include <vector>

namespace rotaq::detail::gpu {

using emulation::end_copy_group;
using emulation::shared_memory;
using emulation::start_copy;

template <int kPending>
void wait_for_copies() {
  emulation::wait_for_copies(kPending);
}

inline float from_half(uint16_t bits) {
  const uint32_t sign = uint32_t{bits} >> 15 << 31;
  const uint32_t rest = (bits & 0x7FFFU) << 13;
  if ((bits & 0x7C00) == 0x7C00) return __uint_as_float(sign | 0x7F800000 | rest);
  return __uint_as_float(sign | rest) * 0x1p112F;
}

inline uint32_t to_halves(float low, float high) {
  const auto one = [](float x) {
    return uint32_t{std::bit_cast<uint16_t>(static_cast<_Float16>(x))};
  };
  return one(low) | one(high) << 16;
}

inline uint16_t to_bfloat(float value) {
  const uint32_t bits = __float_as_uint(value);
  return std::isnan(value) ? 0x7FFF : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

inline float fast_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }

inline uint32_t permute(uint32_t low, uint32_t high, uint32_t selectors) {
  uint32_t bytes = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const uint32_t byte = ((uint64_t{high} << 32 | low) >> (8 * (selectors & 7))) & 255;
    bytes |= ((selectors & 8) != 0 ? byte / 128 * 255 : byte) << (8 * i);
  }
  return bytes;
}

inline uint32_t select_bits(uint32_t mask, uint32_t ones, uint32_t zeros) {
  return (mask & ones) | (~mask & zeros);
}

// The back end asks only for memory that it owns.
inline void prefetch_line(const void* global) { *static_cast<const volatile char*>(global); }

inline uint4 load_once(const void* global) { return *static_cast<const uint4*>(global); }

template <class Sum, class Dot>
void multiply(const uint32_t (&a)[4], uint32_t b0, uint32_t b1, Sum (&c)[4], const Dot& dot) {
  const emulation::Lanes lanes(std::array{a[0], a[1], a[2], a[3], b0, b1});
  const unsigned g = threadIdx.x % 32 / 4;
  const unsigned t = threadIdx.x % 4;
  for (unsigned piece = 0; piece < 4; ++piece) {
    const auto rows = lanes[4 * g + piece];
    for (unsigned i = 0; i < 4; ++i) {
      const auto column = lanes[4 * (2 * t + i % 2) + piece];
      c[i] += dot(rows[i / 2], column[4]) + dot(rows[2 + i / 2], column[5]);
    }
  }
}

inline void multiply_bytes(const uint32_t (&a)[4], uint32_t b0, uint32_t b1, int (&c)[4]) {
  multiply(a, b0, b1, c, [](uint32_t x, uint32_t y) {
    const auto term = [&](int i) {
      return static_cast<int8_t>(x >> i) * static_cast<int8_t>(y >> i);
    };
    return term(0) + term(8) + term(16) + term(24);
  });
}

inline void multiply_halves(const uint32_t (&a)[4], uint32_t b0, uint32_t b1, float (&c)[4]) {
  static const auto kValues = [] {
    std::vector<float> values(65536);
    for (size_t bits = 0; bits < values.size(); ++bits) values[bits] = from_half(bits);
    return values;
  }();
  multiply(a, b0, b1, c, [](uint32_t x, uint32_t y) {
    return kValues[x & 0xFFFF] * kValues[y & 0xFFFF] + kValues[x >> 16] * kValues[y >> 16];
  });
}

inline void load_pieces(const void* shared, uint32_t (&pieces)[4]) {
  const uint4 row = load_once(shared);
  const emulation::Lanes rows(std::array{row.x, row.y, row.z, row.w});
  for (unsigned i = 0; i < 4; ++i) pieces[i] = rows[8 * i + threadIdx.x % 32 / 4][threadIdx.x % 4];
}

}  // namespace rotaq::detail::gpu
