// The second pass of attention: Softmax::merge and Softmax::finish.

#include "cuda/kernels/attention.cuh"

namespace rotaq::detail::gpu {
namespace {

// A block for each row, with a thread for each channel.
__global__ void merge_rows(const __grid_constant__ AttentionJob job) {
  const Head head(job, blockIdx.x / job.rows());
  const int row = blockIdx.x % job.rows();
  const int dim = job.plan.values.dim();
  const int channel = min(static_cast<int>(threadIdx.x), dim - 1);
  const float* partials = head.partial(row, 0);
  const int size = job.partial_size();

  float peak = -INFINITY;
  for (int s = lane(); s < job.splits(); s += kLanes) peak = fmaxf(peak, partials[s * size]);
  peak = max_lanes(peak);
  float total = 0;
  const auto sum_of = [&](int first, int end) {
    float sum = 0;
#pragma unroll 8
    for (int s = first; s < end; ++s) {
      const float* partial = partials + s * size;
      const float weight = weight_of(partial[0], peak);
      total = fmaf(weight, partial[1], total);
      sum = fmaf(weight, partial[kPartialHeader + channel], sum);
    }
    return sum;
  };
  const float rotated = sum_of(0, job.coded_splits);
  const float exact = sum_of(job.coded_splits, job.splits());
  if (job.sinks != nullptr && total > 0) total += weight_of(job.sinks[head.query_head(row)], peak);

  auto* work = reinterpret_cast<float*>(shared_memory());
  const bool mine = static_cast<int>(threadIdx.x) < dim;
  if (mine) work[channel] = rotated;
  __syncthreads();
  if (warp() == 0 && job.coded_splits > 0) {
    const float* restored = rotate_back(job.plan.values.rotation, work);
    for (int i = lane(); i < dim; i += kLanes) work[i] = restored[i];
  }
  __syncthreads();
  if (mine) head.out(row).set(channel, total == 0 ? 0 : (work[channel] + exact) / total);
}

}  // namespace

void merge_splits(const Queue& queue, const AttentionJob& job) {
  const size_t dim = job.plan.values.dim();
  queue.launch(merge_rows,
               {job.queries.sequences * job.plan.heads * job.rows(), round_up(dim, kLanes),
                2 * dim * sizeof(float)},
               job);
}

}  // namespace rotaq::detail::gpu
