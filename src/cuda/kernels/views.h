#pragma once

#include <cstddef>
#include <type_traits>

#include "base/portable.h"
#include "rotaq/cuda.h"

namespace rotaq::detail::gpu {

template <class Void>
ROTAQ_PORTABLE Void* address(const cuda::Tensor<Void>& tensor, ptrdiff_t sequence, ptrdiff_t head,
                             ptrdiff_t token) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const char, char>;
  return static_cast<Byte*>(tensor.data) + sequence * tensor.sequence_stride +
         head * tensor.head_stride + token * tensor.token_stride;
}

// Some of a tensor's tokens.
template <class Void>
cuda::Tensor<Void> slice(cuda::Tensor<Void> tensor, size_t first, size_t count) {
  tensor.data = address(tensor, 0, 0, first);
  tensor.tokens = count;
  return tensor;
}

template <class Void>
cuda::Tensor<Void> some_sequences(cuda::Tensor<Void> tensor, size_t first, size_t count) {
  tensor.data = address(tensor, first, 0, 0);
  tensor.sequences = count;
  return tensor;
}

inline cuda::Input as_tokens(const Rows& rows) {
  return {rows.data, rows.type, 1, 1, rows.count, rows.dim, rows.stride};
}

}  // namespace rotaq::detail::gpu
