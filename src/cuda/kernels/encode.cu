#include "cuda/kernels/encode.h"

#include <algorithm>

#include "cuda/kernels/quantize.cuh"
#include "cuda/kernels/rotate.cuh"
#include "cuda/kernels/tensor.cuh"

namespace rotaq::detail::gpu {
namespace {

// A block is one warp, which takes 32 rows at a time. Those are too large for shared memory, and
// wait in a workspace between their rotation and their search.
constexpr size_t kWarpsPerMultiprocessor = 12;
constexpr size_t kMaxScratchBytes = size_t{512} << 20;

struct EncodeArguments {
  EncodeJob job;
  uint8_t* scratch;
};

// What the lane of a row keeps about it.
struct Measures {
  double whole = 0;  // Its length.
  double rest = 0;   // The same without the centre's direction.
  float along = 0;
};

__device__ Measures take_in(const EncodeJob& job, size_t number, float* out) {
  const int dim = job.codec.dim();
  auto* work = reinterpret_cast<float*>(shared_memory());
  if (number + 1 < job.rows.tokens) {
    prefetch_bytes(Vector(job.rows, 0, 0, number + 1).data, dim * size_of(job.rows.type));
  }
  __syncwarp();
  Vector(job.rows, 0, 0, number).copy_to(work, dim);
  float* row = rotate<16>(job.codec.rotation, work);

  Measures measures;
  measures.rest = measures.whole = norm(row, dim);
  if (!(measures.whole <= kMaxNorm) && job.fault != nullptr) atomicMax(job.fault, ~Fault{number});
  if (const float* m = job.direction) {
    measures.along = ordered_sum(dim, [&](int i) { return row[i] * m[i]; });
    __syncwarp();
    for (int i = lane(); i < dim; i += kLanes) row[i] += -measures.along * m[i];
    __syncwarp();
    measures.rest = norm(row, dim);
  }
  for (int i = lane(); i < dim; i += kLanes) out[i] = row[i];
  return measures;
}

// <the estimate of lane r's row, the centre>, once the rows hold their integers.
__device__ float estimate_along(const EncodeJob& job, const Workspace& work, int count,
                                float scale) {
  float mine = 0;
  for (int r = 0; r < count; ++r) {
    const float row_scale = __shfl_sync(kAllLanes, scale, r);
    const float dot = ordered_sum(job.codec.dim(), [&](int i) {
      return row_scale * job.codec.run_at(i).step * work.row(r)[i] * job.direction[i];
    });
    if (lane() == r) mine = dot;
  }
  return mine;
}

// Stores the first `count` bytes of a word, at any alignment.
__device__ void store_bytes(uint32_t word, int count, uint8_t* to) {
  if (count >= 4 && reinterpret_cast<uintptr_t>(to) % 4 == 0) {
    *reinterpret_cast<uint32_t*>(to) = word;
    return;
  }
#pragma unroll 1
  for (int i = 0; i < min(count, 4); ++i) to[i] = static_cast<uint8_t>(word >> (8 * i));
}

__device__ void store_unaligned(float value, uint8_t* to) {
  store_bytes(__float_as_uint(value), 4, to);
}

__global__ void __launch_bounds__(kLanes, kWarpsPerMultiprocessor)
    encode_rows(const __grid_constant__ EncodeArguments arguments) {
  const EncodeJob& job = arguments.job;
  const int dim = job.codec.dim();
  const Workspace work(arguments.scratch + blockIdx.x * Workspace::bytes_for(dim), dim);
  const size_t rows = job.rows.tokens;
  for (size_t first = size_t{blockIdx.x} * kLanes; first < rows; first += gridDim.x * kLanes) {
    const int count = rows - first < kLanes ? static_cast<int>(rows - first) : kLanes;
    Measures mine;
#pragma unroll 1
    for (int r = 0; r < count; ++r) {
      const Measures measures = take_in(job, first + r, work.row(r));
      if (lane() == r) mine = measures;
    }

    uint8_t* codes = job.codes + first * job.code_size;
    const auto emitter = [&](const RunPlan& run, int r) {
      if (r + 1 < count) prefetch_bytes(work.row(r + 1) + run.first, run.count * sizeof(float));
      // Transposed, the symbols give a lane one word of one plane.
      const int plane_bytes = static_cast<int>(run.layout().plane_bytes());
      const int plane = run.width - 1 - lane() % 8;
      const int word = lane() / 8 * 4;
      uint8_t* bytes = codes + (r * job.code_size + run.offset + plane * plane_bytes + word);
      const int room = plane >= 0 ? plane_bytes - word : 0;
      float* integers = job.direction != nullptr ? work.row(r) + run.first : nullptr;
      return [=, &run](const Lot& lot) {
        store_bytes(transpose_bits(lot.symbols), room - lot.first / 8, bytes + lot.first / 8);
        if (integers == nullptr) return;
        lot.each(run, [&](int i, int j) { integers[j] = static_cast<float>(lot.integers[i]); });
      };
    };
    const float scale = quantize(job.codec, work, count, mine.rest, emitter);
    if (job.direction != nullptr) mine.along -= estimate_along(job, work, count, scale);

    if (lane() < count) {
      uint8_t* tail = codes + lane() * job.code_size + job.plane_bytes;
      store_unaligned(scale, tail);
      store_unaligned(static_cast<float>(mine.whole), tail + 4);
      if (job.direction != nullptr) store_unaligned(mine.along, tail + 8);
    }
  }
}

struct CheckArguments {
  cuda::Input vectors;
  double limit;
  Fault* fault;
};

constexpr size_t kCheckWarps = 8;

__global__ void check_vectors(const __grid_constant__ CheckArguments arguments) {
  const cuda::Input& all = arguments.vectors;
  const size_t number = warp_in_grid();
  if (number >= all.sequences * all.heads * all.tokens) return;
  const size_t head = number / all.tokens;
  const Vector vector(all, head / all.heads, head % all.heads, number % all.tokens);
  double square = 0;
  for (int i = lane(); i < static_cast<int>(all.dim); i += kLanes) {
    square += static_cast<double>(vector[i]) * vector[i];
  }
  const double length = sqrt(sum_lanes(square));
  if (!(length <= arguments.limit && length < INFINITY)) atomicMax(arguments.fault, ~Fault{number});
}

}  // namespace

void encode(const Queue& queue, const EncodeJob& job) {
  const size_t bytes = Workspace::bytes_for(job.codec.dim());
  const size_t blocks = std::min({ceil_div(job.rows.tokens, kLanes), kMaxScratchBytes / bytes,
                                  kWarpsPerMultiprocessor * queue.multiprocessors()});
  const Memory scratch(queue, blocks * bytes);
  queue.launch(encode_rows, {blocks, kLanes, 2 * sizeof(float) * job.codec.dim()},
               {job, scratch.data()});
}

void find_fault(const Queue& queue, const cuda::Input& vectors, double limit, Fault* fault) {
  const size_t count = vectors.sequences * vectors.heads * vectors.tokens;
  queue.launch(check_vectors, {ceil_div(count, kCheckWarps), kCheckWarps * kLanes},
               {vectors, limit, fault});
}

}  // namespace rotaq::detail::gpu
