#pragma once

// Reads and writes the caller's tensors.

#include "cuda/kernels/views.h"
#include "cuda/kernels/warp.cuh"

namespace rotaq::detail::gpu {

// One vector of a tensor.
template <class Void>
struct Vector {
  __device__ Vector(const cuda::Tensor<Void>& tensor, ptrdiff_t sequence, ptrdiff_t head,
                    ptrdiff_t token)
      : data(address(tensor, sequence, head, token)), type(tensor.type) {}

  __device__ float operator[](int i) const {
    if (type == Scalar::float32) return static_cast<const float*>(data)[i];
    const uint16_t bits = static_cast<const uint16_t*>(data)[i];
    return type == Scalar::float16 ? from_half(bits) : Bfloat{bits}.value();
  }

  __device__ void set(int i, float value) const {
    if (type == Scalar::float32) {
      static_cast<float*>(data)[i] = value;
    } else {
      static_cast<uint16_t*>(data)[i] =
          type == Scalar::float16 ? static_cast<uint16_t>(to_halves(value, 0)) : to_bfloat(value);
    }
  }

  // Sets up to four consecutive values, with one store if it can.
  __device__ void set_four(int first, int count, const float (&values)[4]) const {
    float* floats = static_cast<float*>(data) + first;
    if (count >= 4 && type == Scalar::float32 && reinterpret_cast<uintptr_t>(floats) % 16 == 0) {
      *reinterpret_cast<float4*>(floats) = {values[0], values[1], values[2], values[3]};
      return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < count) set(first + i, values[i]);
    }
  }

  // For a whole warp.
  __device__ void copy_to(float* out, int count) const {
#pragma unroll 8
    for (int i = lane(); i < count; i += kLanes) out[i] = (*this)[i];
  }

  Void* data;
  Scalar type;
};

}  // namespace rotaq::detail::gpu
