#include "codec/rotator.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "base/memory.h"

namespace rotaq::detail {
namespace {

// Below this, signs and Hadamard transforms make too few distinct rotations to act as a random
// one, and a dense matrix costs no more.
constexpr size_t kMinHadamardDim = 64;

class Split final : public Rotator {
 public:
  Split(const std::vector<uint32_t>& chosen, std::unique_ptr<Rotator> first,
        std::unique_ptr<Rotator> second)
      : Rotator(first->dim() + second->dim(), first->rotated_dim() + second->rotated_dim()),
        channels_(chosen),
        first_(std::move(first)),
        second_(std::move(second)) {
    for (uint32_t channel = 0; channel < dim(); ++channel) {
      if (!std::ranges::binary_search(chosen, channel)) channels_.push_back(channel);
    }
  }

  [[nodiscard]] size_t bytes() const override {
    return first_->bytes() + second_->bytes() + dim() * sizeof(uint32_t);
  }

  void forward(Strided<const float> in, size_t rows, Strided<float> out) const override {
    const Strided<float> sorted = scratch(rows);
    for (size_t r = 0; r < rows; ++r) {
      for (size_t i = 0; i < dim(); ++i) sorted[r][i] = in[r][channels_[i]];
    }
    first_->forward(sorted, rows, out);
    second_->forward(sorted.columns_from(first_->dim()), rows,
                     out.columns_from(first_->rotated_dim()));
  }

  void inverse(Strided<const float> in, size_t rows, Strided<float> out) const override {
    const Strided<float> sorted = scratch(rows);
    first_->inverse(in, rows, sorted);
    second_->inverse(in.columns_from(first_->rotated_dim()), rows,
                     sorted.columns_from(first_->dim()));
    for (size_t r = 0; r < rows; ++r) {
      for (size_t i = 0; i < dim(); ++i) out[r][channels_[i]] = sorted[r][i];
    }
  }

 private:
  [[nodiscard]] Strided<float> scratch(size_t rows) const {
    thread_local Buffer<float> buffer;
    return {at_least(buffer, rows * dim()), dim()};
  }

  std::vector<uint32_t> channels_;  // The chosen ones, then the others.
  std::unique_ptr<Rotator> first_;
  std::unique_ptr<Rotator> second_;
};

}  // namespace

std::unique_ptr<Rotator> make_rotator(Rotation kind, size_t dim, uint64_t seed, uint32_t stream) {
  switch (kind) {
    case Rotation::hadamard:
      return (dim < kMinHadamardDim ? make_dense : make_hadamard)(dim, seed, stream);
    case Rotation::dense:
      return make_dense(dim, seed, stream);
    case Rotation::padded_hadamard:
      return make_padded_hadamard(dim, seed, stream);
    case Rotation::rotor:
      return make_rotor(dim, seed, stream);
  }
  fail("there is no rotation number ", static_cast<int>(kind));
}

std::unique_ptr<Rotator> make_split(const std::vector<uint32_t>& chosen,
                                    std::unique_ptr<Rotator> first,
                                    std::unique_ptr<Rotator> second) {
  return std::make_unique<Split>(chosen, std::move(first), std::move(second));
}

}  // namespace rotaq::detail
