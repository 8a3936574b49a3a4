#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "base/strided.h"
#include "rotaq/options.h"

namespace rotaq::detail {

// What Rotation::hadamard consists of, for a back end that applies it itself; see hadamard.cc.
struct HadamardPlan {
  size_t block;
  size_t rounds;
  std::span<const uint32_t> sources;
  std::span<const float> factors;
};

// A seeded linear map that keeps inner products. Immutable, and the same bit for bit everywhere.
class Rotator {
 public:
  Rotator(size_t dim, size_t rotated_dim) : dim_(dim), rotated_dim_(rotated_dim) {}
  Rotator(const Rotator&) = delete;
  Rotator& operator=(const Rotator&) = delete;
  virtual ~Rotator() = default;

  [[nodiscard]] size_t dim() const { return dim_; }
  [[nodiscard]] size_t rotated_dim() const { return rotated_dim_; }  // Larger if it pads.
  [[nodiscard]] virtual size_t bytes() const = 0;                    // The memory that it holds.

  // `in` and `out` must not overlap.
  virtual void forward(Strided<const float> in, size_t rows, Strided<float> out) const = 0;
  // The transpose, which undoes `forward`.
  virtual void inverse(Strided<const float> in, size_t rows, Strided<float> out) const = 0;
  [[nodiscard]] virtual std::optional<HadamardPlan> hadamard_plan() const { return {}; }

 private:
  size_t dim_;
  size_t rotated_dim_;
};

// Rotators of one seed are independent if their streams differ.
std::unique_ptr<Rotator> make_rotator(Rotation kind, size_t dim, uint64_t seed, uint32_t stream);

// Each kind, for make_rotator.
std::unique_ptr<Rotator> make_hadamard(size_t dim, uint64_t seed, uint32_t stream);
std::unique_ptr<Rotator> make_padded_hadamard(size_t dim, uint64_t seed, uint32_t stream);
std::unique_ptr<Rotator> make_dense(size_t dim, uint64_t seed, uint32_t stream);
std::unique_ptr<Rotator> make_rotor(size_t dim, uint64_t seed, uint32_t stream);

// QJL's matrix of independent standard Gaussians. It keeps inner products only on average, and
// times `dim`.
std::unique_ptr<Rotator> make_gaussian(size_t dim, uint64_t seed, uint32_t stream);

// Rotates the channels in `chosen`, ascending, with `first`, and the others with `second`. The
// results follow each other.
std::unique_ptr<Rotator> make_split(const std::vector<uint32_t>& chosen,
                                    std::unique_ptr<Rotator> first,
                                    std::unique_ptr<Rotator> second);

}  // namespace rotaq::detail
