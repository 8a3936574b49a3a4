#pragma once

// Checks of the caller's device tensors.

#include <cstdint>
#include <string_view>
#include <vector>

#include "codec/intake.h"
#include "cuda/kernels/encode.h"
#include "cuda/runtime.h"

namespace rotaq::detail::gpu {

// Throws unless the kernels can read its type at its addresses.
void check_type(const cuda::Input& tensor, std::string_view operation, std::string_view noun);

// The first unfit vector of each of a few tensors, which kernels note and the host then reads.
class Faults {
 public:
  Faults(const Queue& queue, size_t tensors);

  [[nodiscard]] Fault* of(size_t tensor) const { return memory_.data<Fault>() + tensor; }

  // A copy of an unfit vector on the host.
  struct Found {
    size_t tensor;
    size_t sequence;
    size_t head;
    size_t token;
    std::vector<uint8_t> bytes;
  };
  // Waits for the queue.
  [[nodiscard]] std::optional<Found> first(std::span<const cuda::Input> tensors) const;
  // The same for one matrix, but it throws the CPU's error.
  void reject(const Rows& rows, const Wording& wording) const;

 private:
  Queue queue_;
  Memory memory_;
};

}  // namespace rotaq::detail::gpu
