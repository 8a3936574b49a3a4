#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

// Where the bits of a page lie. A page holds up to 64 consecutive tokens, head after head.
//
//   exact head:  key scales | value scales | keys, by channel | values, by token
//   coded head:  key scales | key planes | value scales | value planes | mean key
//
// An exact token is 16-bit integers times a float. A coded one is the codec's planes and scales.
// Planes are cut into 32-bit words along the axis that attention sums over, so that a SIMD lane
// reads one word of each plane and needs no horizontal sum: a key word is 32 coordinates of one
// token, and a value word is one coordinate of 32 tokens.

namespace rotaq::detail {

inline constexpr size_t kPageTokens = 64;
inline constexpr size_t kWordBits = 32;
// The bytes after a page's last head, which kernels may load: a vector, or a row of exact words.
constexpr size_t page_slack(bool coded) { return coded ? 64 : kPageTokens * sizeof(int16_t); }

// The planes of one run: `width` of them, with `count` coordinates each.
struct PlaneLayout {
  size_t width;
  size_t count;

  // Keys are words by (word, plane, token), then the bytes left over by (plane, byte, token).
  [[nodiscard]] constexpr size_t plane_bytes() const { return (count + 7) / 8; }
  [[nodiscard]] constexpr size_t key_words() const { return plane_bytes() / 4; }
  [[nodiscard]] constexpr size_t key_tail_bytes() const { return plane_bytes() % 4; }
  [[nodiscard]] constexpr size_t key_word(size_t word, size_t plane) const {
    return (word * width + plane) * kPageTokens * 4;
  }
  [[nodiscard]] constexpr size_t key_tail(size_t plane, size_t byte) const {
    return key_word(key_words(), 0) + (plane * key_tail_bytes() + byte) * kPageTokens;
  }

  // Values are words by (half of the page, plane, coordinate).
  [[nodiscard]] constexpr size_t value_word(size_t half, size_t plane, size_t coordinate) const {
    return ((half * width + plane) * count + coordinate) * 4;
  }
};

// Unpacking a word puts bit t of its byte l at this place among its 32 levels. A value word is
// stored so that the place is the token's number.
constexpr size_t place_in_word(size_t byte, size_t bit) { return 4 * bit + byte; }

// The upper half of a float. Scales and means need its range more than float16's precision.
struct Bfloat {
  uint16_t bits;

  static constexpr Bfloat nearest(float value) {
    return {static_cast<uint16_t>((std::bit_cast<uint32_t>(value) + 0x8000) >> 16)};
  }
  [[nodiscard]] constexpr float value() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
  bool operator==(const Bfloat&) const = default;
};

}  // namespace rotaq::detail
