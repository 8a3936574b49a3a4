#include "cuda/kernels/pages.cuh"
#include "cuda/kernels/tensor.cuh"
#include "kv/seal.h"

namespace rotaq::detail::gpu {
namespace {

constexpr size_t kStageWarps = 8;
constexpr size_t kObserveThreads = 128;

// PageFormat::write for one vector. Returns the scale, which is NaN if a value is not finite.
__device__ float to_words(const Vector<const void>& vector, int dim, int16_t* words,
                          size_t stride) {
  const WordScale unit(largest_of(dim, [&](int i) { return vector[i]; }));
  for (int i = lane(); i < dim; i += kLanes) {
    words[i * stride] = static_cast<int16_t>(__float2int_rd(unit.gain * vector[i] + 0.5F));
  }
  return unit.scale < INFINITY ? unit.scale : NAN;
}

// A warp for each token of each head.
__global__ void stage_tokens(const __grid_constant__ StageJob job) {
  const size_t tokens = job.keys.tokens;
  const int token = static_cast<int>(warp_in_grid() % tokens);
  const int head = static_cast<int>(warp_in_grid() / tokens % job.plan.heads);
  const size_t sequence = warp_in_grid() / tokens / job.plan.heads;
  if (sequence >= job.keys.sequences) return;
  const auto& target = job.sequences[sequence];
  const int position = target.position + token;
  if (token == 0 && head == 0 && lane() == 0) {
    target.table->size = position + static_cast<int>(tokens);
  }
  // No page holds more than kTokens, and only two on the way can hold fewer.
  const Entry* entry = target.table->entries + target.entry + token / kTokens;
  while (entry->end <= position) ++entry;

  const auto exact = exact_head(job.plan, entry->page, entry->end - entry->first, head);
  const int t = position - entry->first;
  const float key_scale = to_words({job.keys, static_cast<ptrdiff_t>(sequence), head, token},
                                   job.plan.keys.dim(), exact.keys[0] + t, exact.keys.stride);
  const float value_scale = to_words({job.values, static_cast<ptrdiff_t>(sequence), head, token},
                                     job.plan.values.dim(), exact.values[t], 1);
  if (lane() > 0) return;
  exact.key_scales[t] = key_scale;
  exact.value_scales[t] = value_scale;
}

// A thread for each channel of each head.
__global__ void observe_queries(const __grid_constant__ ObserveJob job) {
  const cuda::Input& queries = job.queries;
  const size_t thread = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const size_t sequence = thread / (job.heads * queries.dim);
  if (sequence >= queries.sequences) return;
  const size_t at = thread % (job.heads * queries.dim);
  const int group = static_cast<int>(queries.heads) / job.heads;
  const size_t first_head = at / queries.dim * group;
  const int channel = static_cast<int>(at % queries.dim);
  const float rate = kEnergyRate / static_cast<float>(group);
  float energy = job.energies[sequence][at];
  // The loads of a lot do not wait for each other.
  constexpr int kLot = 16;
  size_t token = 0;
  for (int member = 0; token < queries.tokens;) {
    float values[kLot];
    int count = 0;
#pragma unroll
    for (float& value : values) {
      if (token == queries.tokens) break;
      value = Vector(queries, sequence, first_head + member, token)[channel];
      ++count;
      if (++member == group) member = 0, ++token;
    }
#pragma unroll
    for (int i = 0; i < kLot; ++i) {
      if (i < count) energy = (1 - rate) * energy + rate * (values[i] * values[i]);
    }
  }
  job.energies[sequence][at] = energy;
}

}  // namespace

void stage(const Queue& queue, const StageJob& job) {
  const size_t count = job.keys.sequences * job.keys.heads * job.keys.tokens;
  queue.launch(stage_tokens, {ceil_div(count, kStageWarps), kStageWarps * kLanes}, job);
}

void observe(const Queue& queue, const ObserveJob& job) {
  const size_t count = job.queries.sequences * job.heads * job.queries.dim;
  queue.launch(observe_queries, {ceil_div(count, kObserveThreads), kObserveThreads}, job);
}

}  // namespace rotaq::detail::gpu
