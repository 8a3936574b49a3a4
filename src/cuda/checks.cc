#include "cuda/checks.h"

#include "base/check.h"
#include "cuda/kernels/views.h"

namespace rotaq::detail::gpu {

void check_type(const cuda::Input& tensor, std::string_view operation, std::string_view noun) {
  require(tensor.type == Scalar::float32 || tensor.type == Scalar::float16 ||
              tensor.type == Scalar::bfloat16,
          operation, ": on the GPU, the ", noun, " must be float32, float16 or bfloat16");
  const uintptr_t bits = reinterpret_cast<uintptr_t>(tensor.data) | tensor.token_stride |
                         tensor.head_stride | tensor.sequence_stride;
  require(bits % size_of(tensor.type) == 0, operation, ": the ", noun, " are not aligned");
  require(tensor.data != nullptr || tensor.sequences * tensor.tokens * tensor.dim == 0, operation,
          ": the ", noun, " are null");
}

Faults::Faults(const Queue& queue, size_t tensors)
    : queue_(queue), memory_(queue, tensors * sizeof(Fault)) {
  queue.zero(memory_.data(), memory_.size());
}

std::optional<Faults::Found> Faults::first(std::span<const cuda::Input> tensors) const {
  std::vector<Fault> faults(tensors.size());
  queue_.copy_now(memory_.data(), faults.data(), faults.size() * sizeof(Fault));
  for (size_t index = 0; index < tensors.size(); ++index) {
    if (faults[index] == 0) continue;
    const cuda::Input& tensor = tensors[index];
    const size_t head = ~faults[index] / tensor.tokens;
    Found found{index, head / tensor.heads, head % tensor.heads, ~faults[index] % tensor.tokens,
                std::vector<uint8_t>(tensor.dim * size_of(tensor.type))};
    queue_.copy_now(address(tensor, found.sequence, found.head, found.token), found.bytes.data(),
                    found.bytes.size());
    return found;
  }
  return std::nullopt;
}

void Faults::reject(const Rows& rows, const Wording& wording) const {
  const cuda::Input tensor = as_tokens(rows);
  if (const auto found = first({&tensor, 1})) {
    reject_row({found->bytes.data(), rows.type, rows.count, rows.dim, 0}, found->token, wording);
  }
}

}  // namespace rotaq::detail::gpu
