#pragma once

// Fast-TurboQuant for small devices: one bit a coordinate, from integer input, by sign flips,
// additions and comparisons. This header stands alone and needs no C or C++ library, heap,
// floating point or multiplier.
//
// The bits equal those of Quantizer(dim, {.bits = 1, .method = Method::mse,
// .rotation = Rotation::padded_hadamard, .seed = seed}); see Quantizer::codes_from_signs.

// The C headers are the ones that a freestanding compiler always has.
#include <stddef.h>  // NOLINT(modernize-deprecated-headers)
#include <stdint.h>  // NOLINT(modernize-deprecated-headers)

namespace rotaq::tiny {

/// The source of all of rotaq's randomness: Chris Doty-Humphrey's sfc32 recurrence.
class RandomBits {
 public:
  constexpr RandomBits(uint64_t seed, uint32_t stream)
      : a_(stream), b_(static_cast<uint32_t>(seed)), c_(static_cast<uint32_t>(seed >> 32)) {
    for (int i = 0; i < 20; ++i) next();  // Until near seeds no longer look alike.
  }

  constexpr uint32_t next() {
    const uint32_t bits = a_ + b_ + ++counter_;
    a_ = b_ ^ (b_ >> 9);
    b_ = c_ + (c_ << 3);
    c_ = ((c_ << 21) | (c_ >> 11)) + bits;
    return bits;
  }

 private:
  uint32_t a_, b_, c_;
  uint32_t counter_ = 0;
};

/// The smallest power of two that is at least `dim`.
constexpr size_t padded_dim(size_t dim) {
  size_t padded = 1;
  while (padded < dim) padded += padded;
  return padded;
}

/// The bytes of one code, and of the sign flips. Coordinate j is bit j % 8 of byte j / 8.
constexpr size_t code_size(size_t dim) { return (padded_dim(dim) + 7) >> 3; }

/// Writes the `code_size(dim)` bytes of sign flips that are the encoder's whole state.
constexpr void make_flips(size_t dim, uint64_t seed, uint8_t* flips, uint32_t stream = 0) {
  RandomBits random(seed, stream);
  for (size_t i = 0; i < code_size(dim); ++i) flips[i] = static_cast<uint8_t>(random.next());
}

/// Encodes `dim` values, at most 32,768, into `code`. `work` has room for `padded_dim(dim)` sums.
constexpr void encode(const int16_t* values, size_t dim, const uint8_t* flips, int32_t* work,
                      uint8_t* code) {
  const size_t padded = padded_dim(dim);
  for (size_t j = 0; j < padded; ++j) {
    const int32_t value = j < dim ? values[j] : 0;
    work[j] = ((flips[j >> 3] >> (j & 7)) & 1) != 0 ? -value : value;
  }
  for (size_t half = 1; half < padded; half += half) {
    for (size_t j = 0; j < padded; j = (j + 1 + half) & ~half) {  // Each j with that bit clear.
      const int32_t first = work[j];
      work[j] = first + work[j + half];
      work[j + half] = first - work[j + half];
    }
  }
  unsigned byte = 0;
  for (size_t j = 0; j < padded; ++j) {
    byte = ((j & 7) == 0 ? 0 : byte) | (work[j] >= 0 ? 1U << (j & 7) : 0);
    code[j >> 3] = static_cast<uint8_t>(byte);
  }
}

/// The number of bits in which two codes differ. Times pi / padded_dim it estimates their angle.
constexpr uint32_t distance(const uint8_t* a, const uint8_t* b, size_t bytes) {
  uint32_t total = 0;
  for (size_t i = 0; i < bytes; ++i) {
    uint32_t bits = a[i] ^ b[i];
    bits -= (bits >> 1) & 0x55;
    bits = (bits & 0x33) + ((bits >> 2) & 0x33);
    total += (bits + (bits >> 4)) & 0x0F;
  }
  return total;
}

struct Match {
  uint32_t row;
  uint32_t distance;
};

/// Writes the `k` of `count` consecutive codes that are nearest to the code `query`, nearest
/// first, and returns how many it wrote.
constexpr size_t search(const uint8_t* query, const uint8_t* codes, uint32_t count, size_t dim,
                        size_t k, Match* best) {
  const size_t bytes = code_size(dim);
  size_t found = 0;
  for (uint32_t row = 0; row < count; ++row, codes += bytes) {
    const Match match{row, distance(query, codes, bytes)};
    size_t place = found < k ? found++ : k;
    for (; place > 0 && best[place - 1].distance > match.distance; --place) {
      if (place < k) best[place] = best[place - 1];
    }
    if (place < k) best[place] = match;
  }
  return found;
}

}  // namespace rotaq::tiny
