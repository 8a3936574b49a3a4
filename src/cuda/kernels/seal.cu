// kv/seal.cc and PageCodec::encode, with the same bytes. A block takes the keys or the values of
// one head of one page, in shared memory, and each of its two warps takes half the tokens.

#include <algorithm>

#include "cuda/kernels/pages.cuh"
#include "cuda/kernels/quantize.cuh"
#include "cuda/kernels/rotate.cuh"
#include "kv/seal.h"

namespace rotaq::detail::gpu {
namespace {

constexpr size_t shared_bytes(int dim) {
  return 2 * Workspace::bytes_for(dim) + (5 * dim + kTokens) * sizeof(float) + kTokens;
}

class Sealing {
 public:
  __device__ Sealing(const SealJob& job, int head, int dim)
      : job_(job),
        head_(head),
        dim_(dim),
        work_(shared_memory() + warp() * Workspace::bytes_for(dim), dim),
        spare_(reinterpret_cast<float*>(shared_memory() + 2 * Workspace::bytes_for(dim))),
        vector_(spare_ + 4 * dim),
        squares_(vector_ + dim),
        typical_(reinterpret_cast<bool*>(squares_ + kTokens)) {}

  __device__ void read_keys(const ExactHead<const uint8_t>& exact) const {
    const int token = threadIdx.x;
    const float scale = exact.key_scales[token];
#pragma unroll 8
    for (int i = 0; i < dim_; ++i) row(token)[i] = scale * static_cast<float>(exact.keys[i][token]);
    typical_[token] = true;
    __syncthreads();
  }

  __device__ void read_values(const ExactHead<const uint8_t>& exact) const {
    each_channel([&](int i) {
#pragma unroll 8
      for (int token = 0; token < kTokens; ++token) {
        row(token)[i] = exact.value_scales[token] * static_cast<float>(exact.values[token][i]);
      }
    });
  }

  __device__ void centre_and_balance(Bfloat* mean) const {
    if (job_.plan.center || job_.renew) {
      find_mean();
      find_typical();
    }
    if (job_.plan.center) {
      find_mean();
      each_channel([&](int i) {
        mean[i] = Bfloat::nearest(vector_[i]);
        const float centre = mean[i].value();
        for (int token = 0; token < kTokens; ++token) row(token)[i] -= centre;
      });
    }
    if (job_.factors == nullptr) return;
    Bfloat* factors = job_.factors + head_ * dim_;
    if (job_.renew) choose_factors(factors);
    each_channel([&](int i) {
      const float factor = factors[i].value();
      for (int token = 0; token < kTokens; ++token) row(token)[i] *= factor;
    });
  }

  // Writes the scales, and leaves the symbols in the rows.
  __device__ void encode(const CodecPlan& codec, Bfloat* scales) const {
    float* pair = spare_ + 2 * warp() * dim_;
    double length = 0;
#pragma unroll 1
    for (int r = 0; r < kLanes; ++r) {
      __syncwarp();
      for (int i = lane(); i < dim_; i += kLanes) pair[i] = work_.row(r)[i];
      const float* rotated = rotate<4>(codec.rotation, pair);
      for (int i = lane(); i < dim_; i += kLanes) work_.row(r)[i] = rotated[i];
      const double measured = norm(rotated, dim_);
      if (lane() == r) length = measured;
    }
    const auto emitter = [&](const RunPlan& run, int r) {
      return [&run, symbols = work_.row(r) + run.first](const Lot& lot) {
        lot.each(run, [&](int i, int j) { symbols[j] = __uint_as_float(lot.symbols >> (8 * i)); });
      };
    };
    scales[threadIdx.x] = Bfloat::nearest(quantize(codec, work_, kLanes, length, emitter));
  }

  // A lane writes the planes of its token.
  __device__ void write_keys(const RunPlan& run, uint8_t* planes) const {
    const PlaneLayout layout = run.layout();
    const float* symbols = work_.row(lane()) + run.first;
    for (int word = 0; word < run.words(); ++word) {
      const int bits = min(32, run.count - 32 * word);
      for (int plane = 0; plane < run.width; ++plane) {
        const uint32_t made =
            gather(run, plane, bits, [&](int b) { return symbols[32 * word + b]; });
        if (bits == 32) {
          reinterpret_cast<uint32_t*>(planes + layout.key_word(word, plane))[threadIdx.x] = made;
          continue;
        }
        for (int byte = 0; byte < bits / 8; ++byte) {
          planes[layout.key_tail(plane, byte) + threadIdx.x] = made >> (8 * byte);
        }
      }
    }
  }

  // A lane writes the words of a coordinate.
  __device__ void write_values(const RunPlan& run, uint8_t* planes) const {
    for (int j = lane(); j < run.count; j += kLanes) {
      for (int plane = 0; plane < run.width; ++plane) {
        *reinterpret_cast<uint32_t*>(planes + run.layout().value_word(warp(), plane, j)) = gather(
            run, plane, 32, [&](int b) { return work_.row(token_of_bit(b))[run.first + j]; });
      }
    }
  }

 private:
  __device__ float* row(int token) const {
    return Workspace(shared_memory() + token / kLanes * Workspace::bytes_for(dim_), dim_)
        .row(token % kLanes);
  }

  template <class Visit>
  __device__ void each_channel(const Visit& visit) const {
    for (int i = threadIdx.x; i < dim_; i += kTokens) visit(i);
    __syncthreads();
  }

  template <class Symbol>
  __device__ static uint32_t gather(const RunPlan& run, int plane, int bits, const Symbol& symbol) {
    uint32_t word = 0;
#pragma unroll 8
    for (int b = 0; b < bits; ++b) {
      word |= ((__float_as_uint(symbol(b)) >> (run.width - 1 - plane)) & 1) << b;
    }
    return word;
  }

  __device__ void find_mean() const {
    int count = 0;
    for (int token = 0; token < kTokens; ++token) count += typical_[token] ? 1 : 0;
    const float share = 1 / static_cast<float>(count);
    each_channel([&](int i) {
      float mean = 0;
      for (int token = 0; token < kTokens; ++token) {
        if (typical_[token]) mean += share * row(token)[i];
      }
      vector_[i] = mean;
    });
  }

  __device__ void find_typical() const {
    for (int r = 0; r < kLanes; ++r) {
      const float square = ordered_sum(dim_, [&](int i) {
        const float difference = work_.row(r)[i] - vector_[i];
        return difference * difference;
      });
      if (lane() == r) squares_[threadIdx.x] = square;
    }
    __syncthreads();
    // The median is large enough unless more than half of the squares are too small.
    int too_small = 0;
    for (int token = 0; token < kTokens; ++token) {
      too_small += kTypicalSquare * squares_[token] < squares_[threadIdx.x] ? 1 : 0;
    }
    typical_[threadIdx.x] = too_small <= kTokens / 2;
    __syncthreads();
  }

  template <class Energy>
  __device__ double relative(const Energy* energy, int channel) const {
    double total = 0;
    for (int i = 0; i < dim_ && energy != nullptr; ++i) total += energy[i];
    return total > 0 ? energy[channel] / total * static_cast<double>(dim_) + kEnergyFloor : 1;
  }

  __device__ void choose_factors(Bfloat* factors) const {
    auto* key_energy = reinterpret_cast<double*>(spare_);
    each_channel([&](int i) {
      double energy = 0;
      for (int token = 0; token < kTokens; ++token) {
        if (typical_[token]) energy += double{row(token)[i]} * row(token)[i];
      }
      key_energy[i] = energy;
    });
    const float* query_energy =
        job_.query_energy != nullptr ? job_.query_energy + head_ * dim_ : nullptr;
    each_channel([&](int i) {
      const double ratio = relative(query_energy, i) / relative(key_energy, i);
      factors[i] = Bfloat::nearest(static_cast<float>(sqrt(sqrt(ratio))));
    });
  }

  const SealJob& job_;
  int head_;
  int dim_;
  Workspace work_;  // This warp's.
  float* spare_;    // Two vectors for each warp.
  float* vector_;
  float* squares_;  // By token, as `typical_` is.
  bool* typical_;
};

__global__ void __launch_bounds__(kTokens, 4) seal_pages(const __grid_constant__ SealJob job) {
  const PagePlan& plan = job.plan;
  const bool keys = blockIdx.x % 2 == 0;
  const int head = blockIdx.x / 2 % plan.heads;
  const int page = blockIdx.x / 2 / plan.heads;
  const CodecPlan& codec = keys ? plan.keys : plan.values;
  const auto exact = exact_head(plan, job.exact[page], kTokens, head);
  uint8_t* coded = coded_head(plan, job.coded[page], head);

  const Sealing sealing(job, head, codec.dim());
  if (keys) {
    sealing.read_keys(exact);
    sealing.centre_and_balance(reinterpret_cast<Bfloat*>(coded + plan.mean_at));
  } else {
    sealing.read_values(exact);
    coded += plan.values_at;
  }
  sealing.encode(codec, reinterpret_cast<Bfloat*>(coded));
  for (int index = 0; index < codec.run_count; ++index) {
    const RunPlan& run = codec.runs[index];
    uint8_t* planes = coded + plan.planes_at + run.offset * kTokens;
    keys ? sealing.write_keys(run, planes) : sealing.write_values(run, planes);
  }
}

}  // namespace

void seal(const Queue& queue, const SealJob& job) {
  const int dim = std::max(job.plan.keys.dim(), job.plan.values.dim());
  queue.launch(seal_pages, {size_t{2} * job.count * job.plan.heads, kTokens, shared_bytes(dim)},
               job);
}

}  // namespace rotaq::detail::gpu
