#pragma once

// A block turns the keys or the values of a page into float16 in shared memory, without their
// scales. Keys are by token and coordinate, and values by coordinate and token, so that the axis
// that a product sums over is contiguous.

#include "cuda/kernels/pages.cuh"
#include "cuda/kernels/subsets.cuh"

namespace rotaq::detail::gpu {

// What an exact token's words are multiplied by, to fit float16.
inline constexpr float kWordUnit = 1.0F / 32768;

// The levels of one word of planes, in any format of two bits or more.
class WordLevels {
 public:
  // word(p) is the word of plane p, and subsets() gives those of a trellis.
  template <class Word, class FindSubsets>
  __device__ WordLevels(const RunPlan& run, bool trellis, const Word& word,
                        const FindSubsets& subsets)
      : halves_(run.halves), negative_(~word(0)) {
    for (int plane = 1; plane < run.width - (trellis ? 1 : 0); ++plane) push(word(plane));
    if (!trellis) return;
    const Subsets found = subsets();
    push(found.high);
    push(found.low);
  }

  // Eight levels, where the ith is that of the word's bit bit_of(i).
  template <class BitOf>
  __device__ uint4 eight(const BitOf& bit_of) const {
    const auto one = [&](int bit) {
      return halves_[(magnitudes_[bit % 8] >> (bit / 8 * 8)) & 255] | ((negative_ >> bit) & 1)
                                                                          << 15;
    };
    const auto two = [&](int i) { return one(bit_of(i)) | one(bit_of(i + 1)) << 16; };
    return {two(0), two(2), two(4), two(6)};
  }

 private:
  __device__ void push(uint32_t plane) {
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      magnitudes_[k] = 2 * magnitudes_[k] + (((plane ^ negative_) >> k) & 0x01010101);
    }
  }

  const uint16_t* halves_;
  uint32_t negative_;
  uint32_t magnitudes_[8] = {};  // Byte l of entry k numbers the magnitude of bit 8l + k.
};

__device__ inline uint32_t load_key_word(const RunPlan& run, const uint8_t* planes, int word,
                                         int plane, int token) {
  const PlaneLayout layout = run.layout();
  if (word < static_cast<int>(layout.key_words())) {
    return reinterpret_cast<const uint32_t*>(planes + layout.key_word(word, plane))[token];
  }
  uint32_t bits = 0;
#pragma unroll 1
  for (size_t byte = 0; byte < layout.key_tail_bytes(); ++byte) {
    bits |= uint32_t{planes[layout.key_tail(plane, byte) + token]} << (8 * byte);
  }
  return bits;
}

// `planes` are those of all runs.
__device__ inline void expand_keys(const CodecPlan& codec, const uint8_t* planes,
                                   Strided<uint16_t> tile) {
  const int first_words = codec.runs[0].words();
  const int tasks = (first_words + codec.runs[1].words()) * kTokens;
#pragma unroll 1
  for (int task = threadIdx.x; task < tasks; task += blockDim.x) {
    const int token = task % kTokens;
    const bool second = task / kTokens >= first_words;
    const RunPlan& run = codec.runs[second ? 1 : 0];
    const int word = task / kTokens - (second ? first_words : 0);
    const auto load = [&](int index, int plane) {
      return load_key_word(run, planes + run.offset * kTokens, index, plane, token);
    };
    const WordLevels levels(
        run, codec.trellis, [&](int plane) { return load(word, plane); },
        [&] {
          return Subsets::along(load(word, run.width - 1),
                                word > 0 ? load(word - 1, run.width - 1) : 0);
        });
#pragma unroll
    for (int first = 0; first < 32; first += 8) {
      if (32 * word + first >= run.count) break;
      *reinterpret_cast<uint4*>(tile[token] + run.first + 32 * word + first) =
          levels.eight([&](int i) { return first + i; });
    }
  }
}

__device__ inline void expand_values(const CodecPlan& codec, const uint8_t* planes,
                                     Strided<uint16_t> tile) {
#pragma unroll 1
  for (int task = threadIdx.x; task < 2 * codec.dim(); task += blockDim.x) {
    const int half = task >= codec.dim() ? 1 : 0;
    const int coordinate = task - half * codec.dim();
    const RunPlan& run = codec.run_at(coordinate);
    const int j = coordinate - run.first;
    const auto load = [&](int plane, int back) {
      const size_t at = run.offset * kTokens + run.layout().value_word(half, plane, j - back);
      return back <= j ? *reinterpret_cast<const uint32_t*>(planes + at) : 0;
    };
    const WordLevels levels(
        run, codec.trellis, [&](int plane) { return load(plane, 0); },
        [&] { return Subsets::from([&](int k) { return load(run.width - 1, k); }); });
#pragma unroll
    for (int first = 0; first < 32; first += 8) {
      static_assert(token_of_bit(8 * 3 + 5) == 4 * 5 + 3);
      *reinterpret_cast<uint4*>(tile[coordinate] + 32 * half + first) =
          levels.eight([&](int i) { return (first + i) % 4 * 8 + (first + i) / 4; });
    }
  }
}

// tile[row][column] = words[column][row] for `rows` x `columns`, or zero where there is no word.
// Both sides of an exact page are the transpose of their tile.
__device__ inline void expand_words(Strided<const int16_t> words, int word_rows, int rows,
                                    int columns, Strided<uint16_t> tile) {
#pragma unroll 2
  for (int task = threadIdx.x; task < rows * columns / 8; task += blockDim.x) {
    const int row = task % rows;
    const int first = task / rows * 8;
    const auto one = [&](int i) {
      const bool exists = first + i < word_rows && row < static_cast<int>(words.stride);
      return exists ? kWordUnit * static_cast<float>(words[first + i][row]) : 0;
    };
    const auto two = [&](int i) { return to_halves(one(i), one(i + 1)); };
    *reinterpret_cast<uint4*>(tile[row] + first) = {two(0), two(2), two(4), two(6)};
  }
}

}  // namespace rotaq::detail::gpu
