#pragma once

// What the kernels of attention share.

#include "cuda/kernels/attention.h"
#include "cuda/kernels/pages.cuh"
#include "cuda/kernels/rotate.cuh"
#include "cuda/kernels/tensor.cuh"

namespace rotaq::detail::gpu {

// e^(logit - peak), which is zero for a hidden token even if all are.
__device__ inline float weight_of(float logit, float peak) {
  return fast_exp2((logit - (peak == -INFINITY ? 0 : peak)) * 1.44269504F);
}

__device__ inline float capped(float logit, float softcap) {
  return softcap * tanhf(logit / softcap);
}

// The tokens that one row sees; see Visibility.
struct Sight {
  __device__ Sight(const AttentionJob& job, int size, int row) {
    const int token = row / job.group;
    const int after = size - job.later - static_cast<int>(job.queries.tokens) + token + 1;
    const int masked = job.mask_columns >= 0 ? size - job.mask_columns : 0;
    begin = max(after - job.window, masked);
    end = row >= job.rows() ? 0 : job.causal ? after : size;
    mask = job.mask != nullptr ? job.mask + token * job.mask_stride - masked : nullptr;
  }

  // Whether it sees all of these positions, with no need to ask for each.
  __device__ bool sees_all(int first, int last) const {
    return mask == nullptr && first >= begin && last < end;
  }
  __device__ bool sees(int position) const {
    return position >= begin && position < end && (mask == nullptr || mask[position] != 0);
  }

  int begin;
  int end;
  const uint8_t* mask;  // By position.
};

// One KV head of one sequence.
struct Head {
  __device__ Head(const AttentionJob& job, int number)
      : job(job), sequence(number / job.plan.heads), index(number % job.plan.heads) {}

  __device__ int query_head(int row) const { return index * job.group + row % job.group; }
  __device__ Vector<const void> query(int row) const {
    return {job.queries, sequence, query_head(row), row / job.group};
  }
  __device__ Vector<void> out(int row) const {
    return {job.out, sequence, query_head(row), row / job.group};
  }
  __device__ float* partial(int row, int split) const {
    const size_t number =
        (static_cast<size_t>(sequence) * job.plan.heads + index) * job.rows() + row;
    return job.partials + (number * job.splits() + split) * job.partial_size();
  }

  // A warp scales a row's query and, for coded pages, balances and rotates it. `work` has room for
  // two vectors, and holds the result.
  __device__ const float* prepare(int row, bool coded, const Bfloat* factors, float* work) const {
    const int dim = job.plan.keys.dim();
    const Vector<const void> given = query(row);
    __syncwarp();
    for (int i = lane(); i < dim; i += kLanes) {
      const float scaled = job.scale * given[i];
      work[i] = factors != nullptr ? __fdividef(scaled, factors[index * dim + i].value()) : scaled;
    }
    return coded ? rotate<4>(job.plan.keys.rotation, work) : work;
  }

  const AttentionJob& job;
  int sequence;
  int index;
};

// Where part `index` of `parts` begins, among `count` things.
__device__ inline int part_start(int count, int index, int parts) {
  return static_cast<int>(static_cast<long long>(count) * index / parts);
}

}  // namespace rotaq::detail::gpu
