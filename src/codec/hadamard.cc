#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/memory.h"
#include "base/random.h"
#include "codec/rotator.h"
#include "codec/walsh.h"
#include "rotaq/tiny.h"
#include "simd/floats.h"

namespace rotaq::detail {
namespace {

// This thread's room for `count` values.
float* scratch(size_t count) {
  thread_local Buffer<float> buffer;
  return at_least(buffer, count);
}

// out = factors * H in, the transpose of walsh_transform. `ones` holds `size` of them.
void walsh_transposed(const float* in, const float* ones, const float* factors, size_t size,
                      float* out) {
  walsh_transform(in, nullptr, ones, size, out);
  multiply(out, factors, size, out);
}

// Each round deals the vector's chunks out to blocks in turn, like cards, then flips random signs
// and transforms each block. If the blocks do not divide the dimension, a last one covers the end
// and overlaps the one before. Every step is orthogonal, so nothing is padded.
//
// One round leaves a sparse vector far from Gaussian, and two still leave up to 1.2 times the
// distortion; three suffice from 128 dimensions up. Without the dealing, energy would stay in the
// block where it started.
class Hadamard final : public Rotator {
 public:
  Hadamard(size_t dim, uint64_t seed, uint32_t stream)
      : Rotator(dim, dim),
        block_(block_size(dim)),
        blocks_(ceil_div(dim, block_)),
        rounds_(dim < 128 ? 4 : 3),
        factors_(rounds_ * blocks_ * block_) {
    for (size_t hand = 0; hand < blocks_; ++hand) {
      for (size_t chunk = hand; chunk < dim / kChunk; chunk += blocks_) {
        sources_.push_back(static_cast<uint32_t>(chunk * kChunk));
      }
    }
    Random random(seed, stream);
    const auto gain = static_cast<float>(1 / std::sqrt(static_cast<double>(block_)));
    for (float& factor : factors_) factor = (random.bits() >> 31) != 0 ? -gain : gain;
  }

  [[nodiscard]] size_t bytes() const override {
    return factors_.size() * sizeof(float) + sources_.size() * sizeof(uint32_t);
  }

  void forward(Strided<const float> in, size_t rows, Strided<float> out) const override {
    const size_t stride = round_up(dim(), kChunk);
    const Strided<float> between{scratch(2 * stride), stride};
    for (size_t r = 0; r < rows; ++r) {
      const float* next_row = r + 1 < rows ? in[r + 1] : nullptr;
      const float* from = in[r];
      for (size_t index = 0; index < rounds_; ++index) {
        float* to = index + 1 < rounds_ ? between[index % 2] : out[r];
        round(index, from, to, next_row);
        from = to;
      }
    }
  }

  void inverse(Strided<const float> in, size_t rows, Strided<float> out) const override {
    float* ones = scratch(block_ + dim());
    float* dealt = ones + block_;
    std::fill_n(ones, block_, 1.0F);
    for (size_t r = 0; r < rows; ++r) {
      std::copy_n(in[r], dim(), out[r]);
      for (size_t index = rounds_; index-- > 0;) {
        std::copy_n(out[r], dim(), dealt);
        for (size_t b = blocks_; b-- > 0;) {
          float* block = dealt + std::min(b * block_, dim() - block_);
          walsh_transposed(block, ones, factors(index, b), block_, block);
        }
        for (size_t c = 0; c < sources_.size(); ++c) {
          std::memcpy(out[r] + sources_[c], dealt + c * kChunk, kChunk * sizeof(float));
        }
        std::copy(dealt + sources_.size() * kChunk, dealt + dim(),
                  out[r] + sources_.size() * kChunk);
      }
    }
  }

  [[nodiscard]] std::optional<HadamardPlan> hadamard_plan() const override {
    return HadamardPlan{block_, rounds_, sources_, factors_};
  }

 private:
  // The size that transforms the fewest values, among those whose block holds two chunks or more
  // for each block of the next round.
  static size_t block_size(size_t dim) {
    size_t best = std::bit_floor(dim);
    for (size_t size = best / 2; size / kChunk >= 2 * ceil_div(dim, size); size /= 2) {
      if (round_up(dim, size) < round_up(dim, best)) best = size;
    }
    return best;
  }

  [[nodiscard]] const float* factors(size_t round, size_t block) const {
    return &factors_[(round * blocks_ + block) * block_];
  }

  // Between its blocks it also asks memory for its share of `next_row`.
  void round(size_t index, const float* in, float* out, const float* next_row) const {
    const size_t whole = dim() / block_;
    const size_t share = dim() / (rounds_ * whole);
    for (size_t b = 0; b < whole; ++b) {
      if (next_row != nullptr)
        prefetch(next_row + (index * whole + b) * share, share * sizeof(float));
      walsh_transform(in, &sources_[b * block_ / kChunk], factors(index, b), block_,
                      out + b * block_);
    }
    if (whole == blocks_) return;
    for (size_t c = whole * block_ / kChunk; c < sources_.size(); ++c) {
      std::memcpy(out + c * kChunk, in + sources_[c], kChunk * sizeof(float));
    }
    std::copy(in + sources_.size() * kChunk, in + dim(), out + sources_.size() * kChunk);
    float* last = out + dim() - block_;
    walsh_transform(last, nullptr, factors(index, whole), block_, last);
  }

  size_t block_;
  size_t blocks_;
  size_t rounds_;
  std::vector<uint32_t> sources_;  // Where each chunk of a round's input comes from.
  Buffer<float> factors_;          // +-1 / sqrt(block_), by round and block.
};

// The factors are a power of two, and what remains of 1 / sqrt(size) comes last. So the signs of
// the result are those that tiny::encode finds in integers.
class PaddedHadamard final : public Rotator {
 public:
  PaddedHadamard(size_t dim, uint64_t seed, uint32_t stream)
      : Rotator(dim, tiny::padded_dim(dim)), factors_(rotated_dim()) {
    std::vector<uint8_t> flips(tiny::code_size(dim));
    tiny::make_flips(dim, seed, flips.data(), stream);
    const int log_size = std::countr_zero(rotated_dim());
    const float gain = 1.0F / static_cast<float>(1 << (log_size / 2));
    for (size_t j = 0; j < factors_.size(); ++j) {
      factors_[j] = ((flips[j / 8] >> (j % 8)) & 1) != 0 ? -gain : gain;
    }
    remainder_ = log_size % 2 == 1 ? std::sqrt(0.5F) : 1;
  }

  [[nodiscard]] size_t bytes() const override { return factors_.size() * sizeof(float); }

  void forward(Strided<const float> in, size_t rows, Strided<float> out) const override {
    const size_t size = rotated_dim();
    float* padded = scratch(size);
    for (size_t r = 0; r < rows; ++r) {
      std::fill(std::copy_n(in[r], dim(), padded), padded + size, 0.0F);
      if (r + 1 < rows) prefetch(in[r + 1], dim() * sizeof(float));
      walsh_transform(padded, nullptr, factors_.data(), size, padded);
      scale(remainder_, padded, size, out[r]);
    }
  }

  void inverse(Strided<const float> in, size_t rows, Strided<float> out) const override {
    const size_t size = rotated_dim();
    float* ones = scratch(2 * size);
    std::fill_n(ones, size, 1.0F);
    for (size_t r = 0; r < rows; ++r) {
      walsh_transposed(in[r], ones, factors_.data(), size, ones + size);
      scale(remainder_, ones + size, dim(), out[r]);
    }
  }

 private:
  Buffer<float> factors_;
  float remainder_;
};

}  // namespace

std::unique_ptr<Rotator> make_hadamard(size_t dim, uint64_t seed, uint32_t stream) {
  return std::make_unique<Hadamard>(dim, seed, stream);
}

std::unique_ptr<Rotator> make_padded_hadamard(size_t dim, uint64_t seed, uint32_t stream) {
  return std::make_unique<PaddedHadamard>(dim, seed, stream);
}

}  // namespace rotaq::detail
