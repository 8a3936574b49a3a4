// Attention of many rows to pages of any kind, for a chunk of a prompt, and for what
// attend_codes.cu does not serve. A block expands one page at a time into shared memory, where its
// warps, with 16 rows each, multiply it in float16. Scales stay in float32, so that any magnitudes
// work.

#include <algorithm>

#include "cuda/kernels/attention.cuh"
#include "cuda/kernels/expand.cuh"

namespace rotaq::detail::gpu {
namespace {

constexpr int kWarpRows = 16;
// The largest weight, as float16 holds it. Far smaller ones then do not round to zero.
constexpr float kTopWeight = 16384;

constexpr int warps_for(int units) { return 8 / units; }

// What a block keeps in shared memory. Each row has 16 bytes to spare, against bank conflicts.
struct Places {
  constexpr Places(const PagePlan& plan, int warps) : key_stride(plan.keys.dim() + 8) {
    const int keys = (kTokens + 1) * key_stride;  // The page's mean is a row too.
    const int values = plan.values.dim() * kValueStride;
    tile = 2 * warps * kWarpRows * key_stride;
    scales = tile + 2 * (keys > values ? keys : values);
    spare = scales + 4 * (2 * kTokens + 4);
    end = spare + 4 * warps * 2 * plan.keys.dim();
  }

  static constexpr int kValueStride = kTokens + 8;
  int key_stride;
  // In bytes. The queries come first.
  int tile = 0;
  int scales = 0;  // The keys', the values' and the mean's.
  int spare = 0;   // Two vectors for each warp.
  int end = 0;
};

// The gain that brings a vector within float16, whose inverse is `largest`.
__device__ float shrinking(float largest) { return largest > 1e-33F ? 1 / largest : 0; }

// A lane has two rows: quad() and 8 + quad() of its warp's. In each eight columns of a product it
// has those from 2 * in_quad() on, as entries 2 * row and 2 * row + 1.
template <int kUnits>
class Tiles {
  using Logits = float[kTokens / 8][4];

 public:
  __device__ Tiles(const AttentionJob& job, const Head& head, int first_row, int size, bool coded)
      : job_(job),
        plan_(job.plan),
        head_(head),
        places_(job.plan, warps_for(kUnits)),
        first_row_(first_row + warp() * kWarpRows),
        size_(size),
        coded_(coded) {}

  __device__ void add(const Entry& entry) {
    const bool working = first_row_ < job_.rows();
    if (working && (!prepared_ || entry.factors != factors_)) prepare_queries(entry.factors);
    __syncthreads();
    expand_first(entry);
    __syncthreads();
    Logits logits = {};
    if (working) {
      score(logits);
      hide(entry, logits);
    }
    if (job_.logits) return write_logits(entry, logits);
    uint32_t weights[kTokens / 16][4];
    if (working) weigh(logits, weights);
    __syncthreads();
    expand_second(entry);
    __syncthreads();
    if (working) add_values(weights);
  }

  __device__ void finish(int split) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float total = sum_lanes<2, 1>(totals_[r]);
      if (row(r) >= job_.rows()) continue;
      float* partial = head_.partial(row(r), split);
      if (in_quad() == 0) partial[0] = peaks_[r], partial[1] = total;
      const float unit = units_[r] * (1 / kTopWeight);
#pragma unroll
      for (int n = 0; n < 16 * kUnits; ++n) {
        if (8 * n >= plan_.values.dim()) break;
        *reinterpret_cast<float2*>(partial + kPartialHeader + 8 * n + 2 * in_quad()) = {
            unit * sums_[n][2 * r], unit * sums_[n][2 * r + 1]};
      }
    }
  }

 private:
  template <class T>
  __device__ static T* at(int offset) {
    return reinterpret_cast<T*>(shared_memory() + offset);
  }
  __device__ Strided<uint16_t> queries() const {
    const size_t stride = places_.key_stride;
    return {at<uint16_t>(0) + warp() * kWarpRows * stride, stride};
  }
  __device__ Strided<uint16_t> keys() const {
    return {at<uint16_t>(places_.tile), static_cast<size_t>(places_.key_stride)};
  }
  __device__ Strided<uint16_t> values() const {
    return {at<uint16_t>(places_.tile), Places::kValueStride};
  }
  __device__ float* scales() const { return at<float>(places_.scales); }
  __device__ float* spare() const {
    return at<float>(places_.spare) + warp() * 2 * plan_.keys.dim();
  }
  __device__ int row(int r) const { return first_row_ + 8 * r + quad(); }
  __device__ bool has_mean() const { return coded_ && plan_.center; }

  // Stores a vector as float16, and returns its scale.
  __device__ float shrink(const float* vector, uint16_t* out) const {
    const float largest = largest_of(plan_.keys.dim(), [&](int i) { return vector[i]; });
    const float gain = shrinking(largest);
    for (int i = lane(); i < plan_.keys.dim(); i += kLanes) {
      out[i] = static_cast<uint16_t>(to_halves(gain * vector[i], 0));
    }
    return largest;
  }

  __device__ void prepare_queries(const Bfloat* factors) {
    prepared_ = true;
    factors_ = factors;
#pragma unroll 1
    for (int i = 0; i < kWarpRows; ++i) {
      if (first_row_ + i >= job_.rows()) {
        for (int j = lane(); j < plan_.keys.dim(); j += kLanes) queries()[i][j] = 0;
        continue;
      }
      const float scale =
          shrink(head_.prepare(first_row_ + i, coded_, factors, spare()), queries()[i]);
      if (i == quad()) query_scales_[0] = scale;
      if (i == 8 + quad()) query_scales_[1] = scale;
    }
  }

  // The keys, all the scales, and the mean, which is balanced and rotated as a key is.
  __device__ void expand_first(const Entry& entry) const {
    const int dim = plan_.keys.dim();
    const int count = min(entry.end, size_) - entry.first;
    const int token = threadIdx.x % kTokens;
    const bool of_keys = threadIdx.x < kTokens;
    const bool has_scale = threadIdx.x < 2 * kTokens && token < count;
    float scale = 0;
    if (coded_) {
      const uint8_t* page = coded_head(plan_, entry.page, head_.index);
      if (warp() == 0) prefetch_bytes(page, plan_.coded_head_bytes);
      if (has_scale) {
        scale =
            reinterpret_cast<const Bfloat*>(page + (of_keys ? 0 : plan_.values_at))[token].value();
      }
      expand_keys(plan_.keys, page + plan_.planes_at, keys());
      if (has_mean() && warp() == warps() - 1) {
        const auto* mean = reinterpret_cast<const Bfloat*>(page + plan_.mean_at);
        for (int i = lane(); i < dim; i += kLanes) {
          spare()[i] =
              mean[i].value() *
              (entry.factors != nullptr ? entry.factors[head_.index * dim + i].value() : 1);
        }
        const float mean_scale = shrink(rotate<4>(plan_.keys.rotation, spare()), keys()[kTokens]);
        if (lane() == 0) scales()[2 * kTokens] = mean_scale;
      }
    } else {
      const auto exact = exact_of(entry);
      if (has_scale) scale = (of_keys ? exact.key_scales : exact.value_scales)[token] / kWordUnit;
      expand_words(exact.keys, dim, kTokens, dim, keys());
    }
    if (threadIdx.x < 2 * kTokens) scales()[threadIdx.x] = scale;
  }

  __device__ void expand_second(const Entry& entry) const {
    if (coded_) {
      const uint8_t* page = coded_head(plan_, entry.page, head_.index);
      expand_values(plan_.values, page + plan_.values_at + plan_.planes_at, values());
    } else {
      expand_words(exact_of(entry).values, min(entry.end, size_) - entry.first, plan_.values.dim(),
                   kTokens, values());
    }
  }

  __device__ ExactHead<const uint8_t> exact_of(const Entry& entry) const {
    return exact_head<const uint8_t>(plan_, entry.page, entry.end - entry.first, head_.index);
  }

  // Where this lane points load_pieces to, for two B of 16 consecutive rows of a tile.
  __device__ static const uint16_t* b_pieces(Strided<uint16_t> tile) {
    return tile[lane() % 8 + lane() / 16 * 8] + lane() / 8 % 2 * 8;
  }

  __device__ void score(Logits& logits) const {
    float means[4] = {};
#pragma unroll 1
    for (int k = 0; k < plan_.keys.dim(); k += 16) {
      uint32_t a[4];
      uint32_t b[4];
      load_pieces(queries()[lane() % 16] + k + lane() / 16 * 8, a);
#pragma unroll
      for (int n = 0; n < kTokens / 8; n += 2) {
        load_pieces(b_pieces(keys()) + 8 * n * places_.key_stride + k, b);
        multiply_halves(a, b[0], b[1], logits[n]);
        multiply_halves(a, b[2], b[3], logits[n + 1]);
      }
      if (has_mean()) {
        const auto* mean = reinterpret_cast<const uint32_t*>(keys()[kTokens] + k) + in_quad();
        multiply_halves(a, mean[0], mean[4], means);
      }
    }
    const float mean_scale = has_mean() ? scales()[2 * kTokens] : 0;
    each_logit([&](int n, int i, int token) {
      logits[n][i] =
          query_scales_[i / 2] * fmaf(logits[n][i], scales()[token], mean_scale * means[i]);
    });
  }

  template <class Visit>
  __device__ static void each_logit(const Visit& visit) {
#pragma unroll
    for (int n = 0; n < kTokens / 8; ++n) {
#pragma unroll
      for (int i = 0; i < 4; ++i) visit(n, i, 8 * n + 2 * in_quad() + i % 2);
    }
  }

  __device__ void hide(const Entry& entry, Logits& logits) const {
    if (job_.softcap > 0) {
      each_logit(
          [&](int n, int i, int /*token*/) { logits[n][i] = capped(logits[n][i], job_.softcap); });
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      Sight sight(job_, size_, row(r));
      sight.end = min(sight.end, entry.end);
      if (sight.sees_all(entry.first, entry.first + kTokens - 1)) continue;
      each_logit([&](int n, int i, int token) {
        if (i / 2 == r && !sight.sees(entry.first + token)) logits[n][i] = -INFINITY;
      });
    }
  }

  __device__ void write_logits(const Entry& entry, const Logits& logits) const {
    const int count = min(min(entry.end, size_), static_cast<int>(job_.out.dim)) - entry.first;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      if (row(r) >= job_.rows()) continue;
      const Vector<void> out = head_.out(row(r));
      each_logit([&](int n, int i, int token) {
        if (i / 2 == r && token < count) out.set(entry.first + token, logits[n][i]);
      });
    }
  }

  // A weight includes its value's scale. The sums are in units of the largest one so far.
  __device__ void weigh(Logits& logits, uint32_t (&weights)[kTokens / 16][4]) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float peak = peaks_[r];
      each_logit([&](int n, int i, int /*token*/) {
        if (i / 2 == r) peak = fmaxf(peak, logits[n][i]);
      });
      peak = max_lanes<2, 1>(peak);
      const float decay = weight_of(peaks_[r], peak);
      peaks_[r] = peak;
      totals_[r] *= decay;
      const float old_unit = decay * units_[r];
      float unit = old_unit;
      each_logit([&](int n, int i, int token) {
        if (i / 2 != r) return;
        const float weight = weight_of(logits[n][i], peak);
        totals_[r] += weight;
        logits[n][i] = weight * scales()[kTokens + token];
        unit = fmaxf(unit, logits[n][i]);
      });
      units_[r] = unit = max_lanes<2, 1>(unit);
      const float gain = shrinking(unit);
#pragma unroll
      for (int n = 0; n < kTokens / 8; ++n) {
        weights[n / 2][n % 2 * 2 + r] = to_halves(logits[n][2 * r] * (gain * kTopWeight),
                                                  logits[n][2 * r + 1] * (gain * kTopWeight));
      }
      if (unit == old_unit && decay == 1) continue;
      const float kept = unit == old_unit ? 1 : old_unit * gain;
#pragma unroll
      for (auto& sums : sums_) sums[2 * r] *= kept, sums[2 * r + 1] *= kept;
    }
  }

  __device__ void add_values(const uint32_t (&weights)[kTokens / 16][4]) {
#pragma unroll
    for (int n = 0; n < 16 * kUnits; n += 2) {
      if (8 * n >= plan_.values.dim()) break;
#pragma unroll
      for (int k = 0; k < kTokens / 16; ++k) {
        uint32_t b[4];
        load_pieces(b_pieces(values()) + 8 * n * Places::kValueStride + 16 * k, b);
        multiply_halves(weights[k], b[0], b[1], sums_[n]);
        multiply_halves(weights[k], b[2], b[3], sums_[n + 1]);
      }
    }
  }

  const AttentionJob& job_;
  const PagePlan& plan_;
  const Head& head_;
  Places places_;
  int first_row_;  // This warp's.
  int size_;
  bool coded_;
  bool prepared_ = false;
  const Bfloat* factors_ = nullptr;  // What the queries are prepared for.

  float query_scales_[2] = {};
  float peaks_[2] = {-INFINITY, -INFINITY};
  float totals_[2] = {};  // This lane's share.
  float units_[2] = {};
  float sums_[16 * kUnits][4] = {};
};

struct Arguments {
  AttentionJob job;
  int first_split;
  int splits;
};

template <int kUnits>
__global__ void __launch_bounds__(warps_for(kUnits) * kLanes, 1)
    attend_tiles(const __grid_constant__ Arguments arguments) {
  const AttentionJob& job = arguments.job;
  constexpr int kRows = warps_for(kUnits) * kWarpRows;
  // The last rows see the most, so they go first.
  const int tiles = (job.rows() + kRows - 1) / kRows;
  const int first_row = (tiles - 1 - blockIdx.x % tiles) * kRows;
  const int split = arguments.first_split + blockIdx.x / tiles % arguments.splits;
  const Head head(job, blockIdx.x / tiles / arguments.splits);
  const Table table = *job.tables[head.sequence];

  // The exact pages are numbered as if the coded ones were not between them.
  const bool coded = split < job.coded_splits;
  const int between = table.first_recent - table.first_coded;
  const int pages = coded ? between : table.count - between;
  const int part = coded ? split : split - job.coded_splits;
  const int parts = coded ? job.coded_splits : job.exact_splits;
  const int begin = Sight(job, table.size, first_row).begin;
  const int end = Sight(job, table.size, min(first_row + kRows, job.rows()) - 1).end;

  Tiles<kUnits> state(job, head, first_row, table.size, coded);
  const int last = part_start(pages, part + 1, parts);
#pragma unroll 1
  for (int p = part_start(pages, part, parts); p < last; ++p) {
    const Entry entry = table.entries[coded                   ? table.first_coded + p
                                      : p < table.first_coded ? p
                                                              : p + between];
    if (job.logits || (entry.end > begin && entry.first < end)) state.add(entry);
  }
  if (!job.logits) state.finish(split);
}

template <int kUnits>
void run(const Queue& queue, const AttentionJob& job, int first, int end) {
  constexpr size_t kWarps = warps_for(kUnits);
  const size_t blocks = job.queries.sequences * job.plan.heads * (end - first) *
                        ceil_div(job.rows(), kWarps * kWarpRows);
  queue.launch(attend_tiles<kUnits>,
               {blocks, kWarps * kLanes, static_cast<size_t>(Places(job.plan, kWarps).end)},
               {job, first, end - first});
}

template <int kUnits>
constexpr FirstPass kPass{warps_for(kUnits) * kWarpRows, 1, kUnits, run<kUnits>};

}  // namespace

FirstPass attention_on_tiles(const PagePlan& plan) {
  return std::max(plan.keys.dim(), plan.values.dim()) <= 128 ? kPass<1> : kPass<2>;
}

}  // namespace rotaq::detail::gpu
