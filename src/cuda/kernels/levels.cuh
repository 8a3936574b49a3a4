#pragma once

// Products of narrow trellis codes on the tensor cores, with no pass through memory.
//
// A lane turns words of planes into bytes in its registers, where the byte v stands for the odd
// integer 2v + 1. Those are the rows of A. The other side, a query or softmax weights, is rounded
// to 16 bits, and its two bytes are two columns of B. So B holds four vectors, and the lanes with
// in_quad() == t get the products of vector t.

#include "cuda/kernels/subsets.cuh"

namespace rotaq::detail::gpu {

inline constexpr int kDigitVectors = 4;
// The most that two signed bytes hold.
inline constexpr float kLargestDigits = 127 * 256 + 127;

// The bits of one word land among its 32 bytes of levels in this order.
constexpr int place_of_bit(int bit) { return 8 * (bit % 4) + 4 * (bit / 16) + bit % 16 / 4; }

// The same word of four rows, from a plane each.
struct Words {
  uint4 sign;
  uint4 upper;  // Any bits, if the width is under 4.
  uint4 lower;  // The same under 3.
  uint4 path;
  uint4 before;  // Path bits; see the two functions below.
};

__device__ inline uint32_t row_of(const uint4& words, int row) {
  return row == 0 ? words.x : row == 1 ? words.y : row == 2 ? words.z : words.w;
}

// The levels of four rows: 32 bytes each.
struct Levels {
  uint32_t rows[4][8];

  // A word is 32 coordinates of a row, and `before` is each row's word before.
  __device__ static Levels along_words(const Words& words, const ByteTable& table,
                                       bool one_bit = false) {
    Levels levels;
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const Subsets subsets = Subsets::along(row_of(words.path, r), row_of(words.before, r));
      levels.fill(r, one_bit ? subsets.high : row_of(words.sign, r), words, subsets, table);
    }
    return levels;
  }

  // The rows are consecutive coordinates, and `before` is the four before them.
  __device__ static Levels across_words(const Words& words, const ByteTable& table) {
    Levels levels;
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const Subsets subsets = Subsets::from([&](int k) {
        return k <= r ? row_of(words.path, r - k) : row_of(words.before, 4 + r - k);
      });
      levels.fill(r, row_of(words.sign, r), words, subsets, table);
    }
    return levels;
  }

  // The levels are symmetric, so flipping the other bits of a negative one numbers its magnitude.
  // A transposition gathers those four bits in a nibble, which selects a byte of the table.
  __device__ void fill(int r, uint32_t sign, const Words& words, Subsets subsets,
                       const ByteTable& table) {
    const uint32_t negative = ~sign;
    uint32_t bits[4] = {subsets.low ^ negative, subsets.high ^ negative,
                        row_of(words.lower, r) ^ negative, row_of(words.upper, r) ^ negative};
    const auto exchange = [&](int a, int b, uint32_t mask) {
      const uint32_t low = select_bits(mask, bits[a], bits[b] << (b - a));
      bits[b] = select_bits(mask, bits[a] >> (b - a), bits[b]);
      bits[a] = low;
    };
    exchange(0, 1, 0x55555555);
    exchange(2, 3, 0x55555555);
    exchange(0, 2, 0x33333333);
    exchange(1, 3, 0x33333333);
#pragma unroll
    for (int k = 0; k < 4; ++k) {  // Nibble i of bits[k] is that of bit 4i + k.
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        // The table's bytes are under 128, so a nibble with its top bit set selects zero.
        const uint32_t magnitudes =
            permute(table.words[0], table.words[1], bits[k] >> (16 * half)) |
            permute(table.words[2], table.words[3], (bits[k] ^ 0x88888888) >> (16 * half));
        const uint32_t positive =
            permute(sign << (7 - k), sign << (3 - k), half == 0 ? 0xD9C8 : 0xFBEA);
        rows[r][2 * k + half] = magnitudes ^ ~positive;
      }
    }
  }
};

// A lane's share of B: 32 bytes of column quad(), which meet the words of the lanes with its
// in_quad().
struct Digits {
  uint4 first;
  uint4 second;
};

// Where a B lies, for four vectors and four words.
template <int kColumnStride, int kWordStride, int kHalfStride, int kSize>
struct DigitLayout {
  static constexpr int kBytes = kSize;

  // Stores the value for a bit of a word. It is within kLargestDigits.
  __device__ static void put(int value, int vector, int word, int bit, uint8_t* digits) {
    const int place = place_of_bit(bit);
    uint8_t* at = digits + 2 * vector * kColumnStride + word * kWordStride +
                  place / 16 * kHalfStride + place % 16;
    at[0] = static_cast<uint8_t>((value + 128) >> 8);
    at[kColumnStride] = static_cast<uint8_t>(value);
  }

  __device__ static Digits get(const uint8_t* digits) {
    const uint8_t* at = digits + quad() * kColumnStride + in_quad() * kWordStride;
    return {*reinterpret_cast<const uint4*>(at), *reinterpret_cast<const uint4*>(at + kHalfStride)};
  }
};

// One has no bank conflicts, and the other touches the fewest cache lines.
using SharedDigits = DigitLayout<144, 32, 16, 8 * 144>;
using GlobalDigits = DigitLayout<64, 16, 512, 1024>;

// The sums of a lane's four rows times its vector.
struct Products {
  int tiles[2][4] = {};

  __device__ void add(const Levels& levels, const Digits& digits) {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const uint4& b = k < 2 ? digits.first : digits.second;
#pragma unroll
      for (int tile = 0; tile < 2; ++tile) {
        const auto& upper = levels.rows[2 * tile];
        const auto& lower = levels.rows[2 * tile + 1];
        const uint32_t a[4] = {upper[2 * k], lower[2 * k], upper[2 * k + 1], lower[2 * k + 1]};
        multiply_bytes(a, row_of(b, 2 * (k % 2)), row_of(b, 2 * (k % 2) + 1), tiles[tile]);
      }
    }
  }

  // <bytes, vector>. Up to 512 coordinates, it fits an int.
  template <class Sum>
  __device__ float of_row(int row) const {
    const int* digits = &tiles[row / 2][2 * (row % 2)];
    return static_cast<float>(static_cast<Sum>(digits[0]) * 256 + static_cast<Sum>(digits[1]));
  }
};

// How a vector was rounded: its product with odd integers is gain * <bytes, digits> + offset.
struct Rounding {
  float gain = 0;
  float offset = 0;

  __device__ static float factor_for(float largest) {
    return largest > 1e-33F ? kLargestDigits / largest : 0;
  }
  // `sum` is that of the digits.
  __device__ static Rounding of(float largest, int sum) {
    const float step = largest * (1 / kLargestDigits);
    return {2 * step, step * static_cast<float>(sum)};
  }
};

}  // namespace rotaq::detail::gpu
