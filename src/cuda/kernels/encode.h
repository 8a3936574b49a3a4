#pragma once

#include "cuda/kernels/plan.h"
#include "cuda/runtime.h"

namespace rotaq::detail::gpu {

// Where a kernel notes the first vector that is not finite or too long: it holds the complement of
// the vector's number, and so starts as zero.
using Fault = unsigned long long;

// CodeFormat::encode, from the caller's rows.
struct EncodeJob {
  CodecPlan codec;
  const float* direction;  // Null without a centre.
  cuda::Input rows;        // As tokens.
  uint8_t* codes;
  int code_size;
  int plane_bytes;
  Fault* fault;  // May be null.
};

void encode(const Queue& queue, const EncodeJob& job);

// Looks for a vector, numbered by sequence, head and token, that is not within this length.
void find_fault(const Queue& queue, const cuda::Input& vectors, double limit, Fault* fault);

}  // namespace rotaq::detail::gpu
