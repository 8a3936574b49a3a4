// A search is four kernels: it rounds the queries, fills in their tables of the centres, scans the
// rows while each block keeps its best, and ranks what the blocks kept.

#include "cuda/kernels/search.h"

#include <algorithm>

#include "codec/intake.h"
#include "cuda/kernels/levels.cuh"
#include "cuda/kernels/rotate.cuh"
#include "cuda/kernels/select.cuh"
#include "cuda/kernels/tensor.cuh"
#include "index/outer_score.h"

namespace rotaq::detail::gpu {
namespace {

constexpr size_t kQueriesAtOnce = 256;  // Bounds the scratch.
constexpr int kScanWarps = 4;
constexpr int kStepRows = kScanWarps * kLanes;
constexpr int kTableQueries = 8;
constexpr int kTableWarps = 8;
constexpr int kRankWarps = 8;

struct Query {
  Rounding rounding;
  float length;
  int kept;  // How many candidates the scan's blocks have left for it.
};

struct Arguments {
  IndexPlan index;
  cuda::Input input;
  int k;
  float* scores;
  int64_t* ids;

  int count;   // Of queries.
  int padded;  // The same in whole groups, of which a block of the scan takes one.
  int shares;  // The blocks that divide the rows among them, for each group.
  Query* queries;
  float* points;     // The rotated queries.
  uint8_t* digits;   // By unit, then four queries.
  float* table;      // By centre, then query.
  Candidate* lists;  // By query and share.
  Candidate* kept;   // By query.

  // A list is cut back to k when it is this full, and has room for one more step.
  constexpr int full() const { return 2 * k + 64; }
  constexpr int capacity() const { return full() + kStepRows; }
};

// A block is a warp, for one query. The padding's queries are zero.
__global__ void round_queries(const __grid_constant__ Arguments all) {
  const IndexPlan& index = all.index;
  const int dim = index.codec.dim();
  const int q = blockIdx.x;
  auto* work = reinterpret_cast<float*>(shared_memory());
  for (int i = lane(); i < dim; i += kLanes) work[i] = 0;
  if (q < all.count) Vector(all.input, 0, 0, q).copy_to(work, dim);
  float* query = rotate<16>(index.codec.rotation, work);
  const double length = norm(query, dim);
  const bool affine = index.metric == Metric::l2;
  const float gain = affine ? 1 : unit_gain(length);
  __syncwarp();
  for (int i = lane(); i < dim; i += kLanes) {
    const float value = all.points[q * dim + i] = gain * query[i];
    query[i] = (affine ? value - index.anchor[i] : value) * index.codec.run_at(i).step;
  }
  __syncwarp();

  const float largest = largest_of(dim, [&](int i) { return query[i]; });
  const float factor = Rounding::factor_for(largest);
  uint8_t* digits = all.digits + q / kDigitVectors * GlobalDigits::kBytes;
  const int unit_bytes = all.padded / kDigitVectors * GlobalDigits::kBytes;
  int sum = 0;
  for (const RunPlan& run : index.codec.runs) {
    for (int j = lane(); j < run.units() * 128; j += kLanes) {
      const int value = j < run.count ? __float2int_rn(factor * query[run.first + j]) : 0;
      GlobalDigits::put(value, q % kDigitVectors, j / 32 % 4, lane(),
                        digits + j / 128 * unit_bytes);
      sum += value;
    }
    digits += run.units() * unit_bytes;
  }
  sum = sum_lanes(sum);
  if (lane() == 0) all.queries[q] = {Rounding::of(largest, sum), static_cast<float>(length), 0};
}

// Centres::fill_table. A warp takes one centre and a few queries.
__global__ void fill_tables(const __grid_constant__ Arguments all) {
  const IndexPlan& index = all.index;
  const int dim = index.codec.dim();
  const size_t centre = warp_in_grid() % index.centres;
  const int first = static_cast<int>(warp_in_grid() / index.centres) * kTableQueries;
  if (first >= all.padded) return;
  const bool affine = index.metric == Metric::l2;
  const float gain = index.centre_gains[centre];
  float sums[kTableQueries] = {};
#pragma unroll 4
  for (int i = lane(); i < dim; i += kLanes) {
    const float c = gain * static_cast<float>(index.centre_values[centre * dim + i]);
#pragma unroll
    for (int q = 0; q < kTableQueries; ++q) {
      const float x = all.points[(first + q) * dim + i];
      sums[q] = affine ? fmaf(x - c, x - c, sums[q]) : fmaf(x, c, sums[q]);
    }
  }
#pragma unroll
  for (int q = 0; q < kTableQueries; ++q) {
    const float sum = sum_lanes(sums[q]);
    if (lane() == 0) all.table[centre * all.padded + first + q] = affine ? -sum / 2 : sum;
  }
}

// A block's state for one query.
struct Tally {
  Rounding rounding;
  float bar;  // A lower score cannot be among the best. NaN for the padding, which has no list.
  int count;
};

// A block scores its share of the rows for kFours x 4 queries. A warp takes half a tile at a time,
// and a lane four rows of that for every fourth query.
template <int kFours>
struct Scan {
  static constexpr int kQueries = kFours * kDigitVectors;

  __device__ explicit Scan(const Arguments& all)
      : all(all),
        first_query(blockIdx.x % (all.padded / kQueries) * kQueries),
        share(blockIdx.x / (all.padded / kQueries)),
        tallies(reinterpret_cast<Tally*>(shared_memory())) {}

  __device__ Candidate* list(int q) const {
    return all.lists + (static_cast<size_t>(first_query + q) * all.shares + share) * all.capacity();
  }

  __device__ void multiply(size_t tile, int half, Products (&products)[kFours]) const {
    const IndexPlan& index = all.index;
    const uint8_t* planes = index.planes + tile * index.tile_bytes() + half * 128;
    const uint8_t* digits = all.digits + first_query / kDigitVectors * GlobalDigits::kBytes;
#pragma unroll 1
    for (int r = 0; r < index.codec.run_count; ++r) {
      const RunPlan& run = index.codec.runs[r];
      const ByteTable table = run.bytes;
      const int width = run.width;
      const int plane = static_cast<int>(IndexPlan::padded(run).key_word(0, 1));
      const int stride = static_cast<int>(IndexPlan::padded(run).key_word(1, 0));
      const uint8_t* word = planes + in_quad() * stride + 16 * quad();
      // Each quad asks for another plane's line.
      const int ahead = IndexPlan::kLookAhead + min(quad(), width - 1) * plane;
      const uint8_t* const end = word + IndexPlan::run_bytes(run);
#pragma unroll 1
      for (bool follows = in_quad() > 0; word < end; word += 4 * stride, follows = true) {
        prefetch_line(word + ahead);
        const uint8_t* path = word + stride - plane;
        const Words words{load_once(word), width > 3 ? load_once(path - 2 * plane) : uint4{},
                          width > 2 ? load_once(path - plane) : uint4{}, load_once(path),
                          follows ? load_once(path - stride) : uint4{}};
        const Levels levels = Levels::along_words(words, table, width == 1);
#pragma unroll
        for (int four = 0; four < kFours; ++four) {
          products[four].add(levels, GlobalDigits::get(digits + four * GlobalDigits::kBytes));
        }
        digits += all.padded / kDigitVectors * GlobalDigits::kBytes;
      }
      planes += IndexPlan::run_bytes(run);
    }
  }

  __device__ void score(size_t tile, int half) const {
    const IndexPlan& index = all.index;
    const size_t first = tile * kPageTokens + half * kLanes + 4 * quad();
    prefetch_line((in_quad() < 2 ? index.scales : index.terms) + first);
    prefetch_line(index.row_centres + first);
    Products products[kFours];
    multiply(tile, half, products);
    const uint2 centres = *reinterpret_cast<const uint2*>(index.row_centres + first);
    const uint4 scales = load_once(index.scales + first);
    const uint4 terms = load_once(index.terms + first);
    const bool affine = index.metric == Metric::l2;
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      if (first + r >= index.rows) break;
      const uint32_t centre = ((r < 2 ? centres.x : centres.y) >> (16 * (r % 2))) & 0xFFFF;
      const float* entries = all.table + centre * all.padded + first_query;
      const float term = __uint_as_float(row_of(terms, r));
#pragma unroll
      for (int four = 0; four < kFours; ++four) {
        const int q = four * kDigitVectors + in_quad();
        Tally& tally = tallies[q];
        const float dot = fmaf(products[four].template of_row<float>(r), tally.rounding.gain,
                               tally.rounding.offset);
        const float value = fmaf(__uint_as_float(row_of(scales, r)), dot,
                                 affine ? term + entries[q] : term * entries[q]);
        if (value >= tally.bar) {
          list(q)[atomicAdd(&tally.count, 1)] = to_candidate(value, first + r);
        }
      }
    }
  }

  // Cuts the lists that hold more than `most` back to k.
  __device__ void cut(int most) const {
    __syncthreads();
    const bool mine = lane() < kQueries && lane() % kScanWarps == warp();
    uint32_t full = __ballot_sync(kAllLanes, mine && tallies[lane()].count > most);
    for (; full != 0; full &= full - 1) {
      const int q = __ffs(full) - 1;
      const float bar = keep_best(list(q), tallies[q].count, all.k);
      if (lane() == 0) tallies[q] = {tallies[q].rounding, bar, all.k};
    }
    __syncthreads();
  }

  __device__ void run() const {
    if (const int q = threadIdx.x; q < kQueries) {
      tallies[q] = {all.queries[first_query + q].rounding,
                    first_query + q < all.count ? -INFINITY : NAN, 0};
    }
    __syncthreads();
    // Each pair of warps streams consecutive tiles.
    constexpr int kPairs = kScanWarps / 2;
    const size_t tiles = all.index.tiles();
    const size_t steps = ceil_div(tiles, all.shares * kPairs);
    const size_t first = (share * kPairs + warp() / 2) * steps;
    for (size_t tile = first; tile < first + steps; ++tile) {
      if (tile < tiles) score(tile, warp() % 2);
      cut(tile + 1 < first + steps ? all.full() : all.k);
    }
    for (int q = warp(); q < kQueries; q += kScanWarps) {
      const int count = tallies[q].count;
      int at = lane() == 0 ? atomicAdd(&all.queries[first_query + q].kept, count) : 0;
      at = __shfl_sync(kAllLanes, at, 0);
      Candidate* kept = all.kept + static_cast<size_t>(first_query + q) * all.shares * all.k + at;
      for (int i = lane(); i < count; i += kLanes) kept[i] = list(q)[i];
    }
  }

  const Arguments& all;
  int first_query;
  int share;
  Tally* tallies;
};

template <int kFours>
constexpr int kScanBlocks = kFours > 2 ? 2 : 4;  // On one multiprocessor.

template <int kFours>
__global__ void __launch_bounds__(kStepRows, kScanBlocks<kFours>)
    scan_rows(const __grid_constant__ Arguments all) {
  Scan<kFours>(all).run();
}

// A block for each query. Each warp cuts a part of the candidates, and the first cuts what is left.
__global__ void rank_rows(const __grid_constant__ Arguments all) {
  const size_t q = blockIdx.x;
  Candidate* list = all.kept + q * all.shares * all.k;
  const int total = all.queries[q].kept;
  const int part = max(all.k, (total + kRankWarps - 1) / kRankWarps);
  const int mine = min(part, total - warp() * part);
  if (mine > all.k) keep_best(list + warp() * part, mine, all.k);
  auto* best = reinterpret_cast<Candidate*>(shared_memory());
  for (int i = lane(); i < min(mine, all.k); i += kLanes) {
    best[warp() * all.k + i] = list[warp() * part + i];
  }
  __syncthreads();
  const int left = total / part * all.k + min(total % part, all.k);
  if (warp() == 0 && left > all.k) keep_best(best, left, all.k);
  __syncthreads();

  const int found = min(left, all.k);
  const Metric metric = all.index.metric;
  for (int i = threadIdx.x; i < all.k; i += blockDim.x) {
    if (i >= found) {
      all.scores[q * all.k + i] = metric == Metric::l2 ? INFINITY : -INFINITY;
      all.ids[q * all.k + i] = -1;
      continue;
    }
    int rank = 0;
    for (int other = 0; other < found; ++other) rank += best[other] > best[i] ? 1 : 0;
    all.scores[q * all.k + rank] = outer_score(metric, score_of(best[i]), all.queries[q].length);
    all.ids[q * all.k + rank] = all.index.ids[row_of(best[i])];
  }
}

template <int kFours>
void search_some(const Queue& queue, Arguments all) {
  constexpr size_t kQueries = Scan<kFours>::kQueries;
  const size_t dim = all.index.codec.dim();
  const size_t padded = round_up(all.count, kQueries);
  const size_t groups = padded / kQueries;
  const size_t shares =
      std::clamp<size_t>(std::min(kScanBlocks<kFours> * queue.multiprocessors() / groups,
                                  ceil_div(all.index.rows, all.capacity())),
                         1, all.index.tiles() + 1);
  all.padded = static_cast<int>(padded);
  all.shares = static_cast<int>(shares);

  const size_t sizes[] = {padded * sizeof(Query),
                          padded * dim * sizeof(float),
                          padded / kDigitVectors * all.index.units() * GlobalDigits::kBytes,
                          padded * all.index.centres * sizeof(float),
                          all.count * shares * all.capacity() * sizeof(Candidate),
                          all.count * shares * all.k * sizeof(Candidate)};
  size_t starts[std::size(sizes) + 1] = {};
  for (size_t i = 0; i < std::size(sizes); ++i) starts[i + 1] = starts[i] + round_up(sizes[i], 128);
  const Memory scratch(queue, starts[std::size(sizes)]);
  all.queries = scratch.data<Query>();
  all.points = reinterpret_cast<float*>(scratch.data() + starts[1]);
  all.digits = scratch.data() + starts[2];
  all.table = reinterpret_cast<float*>(scratch.data() + starts[3]);
  all.lists = reinterpret_cast<Candidate*>(scratch.data() + starts[4]);
  all.kept = reinterpret_cast<Candidate*>(scratch.data() + starts[5]);

  queue.launch(round_queries, {padded, kLanes, 2 * dim * sizeof(float)}, all);
  queue.launch(
      fill_tables,
      {ceil_div(padded / kTableQueries * all.index.centres, kTableWarps), kTableWarps * kLanes},
      all);
  queue.launch(scan_rows<kFours>, {groups * shares, kStepRows, kQueries * sizeof(Tally)}, all);
  queue.launch(
      rank_rows,
      {static_cast<size_t>(all.count), kRankWarps * kLanes, sizeof(Candidate) * kRankWarps * all.k},
      all);
}

}  // namespace

void search(const Queue& queue, const IndexPlan& index, const cuda::Input& queries, int k,
            float* scores, int64_t* ids) {
  for (size_t first = 0; first < queries.tokens; first += kQueriesAtOnce) {
    Arguments all{};
    all.index = index;
    all.input = slice(queries, first, std::min(kQueriesAtOnce, queries.tokens - first));
    all.k = k;
    all.scores = scores + first * k;
    all.ids = ids + first * k;
    all.count = static_cast<int>(all.input.tokens);
    (all.count <= Scan<2>::kQueries ? search_some<2> : search_some<8>)(queue, all);
  }
}

}  // namespace rotaq::detail::gpu
