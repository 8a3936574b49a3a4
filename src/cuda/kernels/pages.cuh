#pragma once

#include "cuda/kernels/pages.h"
#include "cuda/kernels/warp.cuh"
#include "kv/page.h"

namespace rotaq::detail::gpu {

inline constexpr int kTokens = kPageTokens;

template <class Byte>
__device__ ExactHead<Byte> exact_head(const PagePlan& plan, Byte* page, int capacity, int head) {
  return ExactHead<Byte>(page + static_cast<size_t>(head) * capacity * plan.exact_token_bytes,
                         capacity, plan.keys.dim(), plan.values.dim());
}

template <class Byte>
__device__ Byte* coded_head(const PagePlan& plan, Byte* page, int head) {
  return page + static_cast<size_t>(head) * plan.coded_head_bytes;
}

// The token that a bit of a value word stands for, within its half of the page.
constexpr int token_of_bit(int bit) { return static_cast<int>(place_in_word(bit / 8, bit % 8)); }

}  // namespace rotaq::detail::gpu
