#include "cuda/tables.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/check.h"

namespace rotaq::detail::gpu {
namespace {

constexpr int kLowest = std::numeric_limits<int16_t>::min();
constexpr int kHighest = std::numeric_limits<int16_t>::max();

// The fixed-point values at which the rank rises, ascending.
std::vector<int> rank_steps(const Codebook& book) {
  std::vector<int> steps;
  const int searched = 1 << (book.format.width - 1);
  if (book.format.trellis) {
    for (const auto& floors : book.subset_floors) {
      steps.insert(steps.end(), floors.begin() + 1, floors.begin() + searched);
    }
  } else {
    steps.push_back(0);
    for (int bit = 0; bit + 1 < book.format.width; ++bit) {
      for (int j = 0; j < 1 << bit; ++j) {
        steps.insert(steps.end(), {book.splits[bit][j], -book.splits[bit][j]});
      }
    }
  }
  std::ranges::sort(steps);
  return steps;
}

// Buckets no wider than the least distance between two steps.
int bucket_shift(const std::vector<int>& steps) {
  int shift = 15;
  for (size_t i = 1; i < steps.size(); ++i) {
    while (shift > 0 && steps[i] - steps[i - 1] < 1 << shift) --shift;
  }
  return shift;
}

std::vector<Bucket> buckets_of(const std::vector<int>& steps, int shift) {
  std::vector<Bucket> buckets;
  for (int first = kLowest; first <= kHighest; first += 1 << shift) {
    const auto next = std::ranges::upper_bound(steps, first);
    buckets.push_back({static_cast<int16_t>(next - steps.begin()),
                       static_cast<int16_t>(next == steps.end() ? kHighest : *next)});
  }
  return buckets;
}

std::vector<Nearest> nearest_levels(const Codebook& book, size_t ranks) {
  std::vector<Nearest> nearest(ranks);
  for (size_t rank = 0; rank < ranks; ++rank) {
    for (size_t number = rank; number < rank + 4; ++number) {
      nearest[rank].of_subset[number % 4] = book.subsets[number % 4][number / 4];
    }
  }
  return nearest;
}

// Any state is three steps from any other, so a metric stays within four of the costliest branch.
bool can_saturate(const Codebook& book, const std::vector<int>& steps,
                  const std::vector<Nearest>& nearest) {
  const auto limit = static_cast<int>(book.fixed_point_limit) + 1;
  int costliest = 0;
  for (size_t rank = 0; rank < nearest.size(); ++rank) {
    const int ends[] = {rank == 0 ? -limit : steps[rank - 1],
                        rank == steps.size() ? limit : steps[rank]};
    for (const int x : ends) {
      for (const int level : nearest[rank].of_subset) {
        costliest = std::max(costliest, branch_cost(x - level, book.format.width));
      }
    }
  }
  return 4 * costliest > kHighest;
}

// For a value within float16's normal range.
uint16_t to_half(float value) {
  return static_cast<uint16_t>((std::bit_cast<uint32_t>(value) - (112U << 23) + 0x1000) >> 13);
}

}  // namespace

RunPlan Tables::add_run(const Run& run) {
  const Codebook& book = *run.codebook;
  RunPlan plan{};
  plan.first = static_cast<int>(run.first);
  plan.count = static_cast<int>(run.count);
  plan.offset = static_cast<int>(run.offset);
  plan.width = book.format.width;
  plan.step = book.step;
  plan.integers = add(book.integers);
  for (size_t i = 0; i < 16 && !book.format.wide(); ++i) {
    plan.bytes.words[i / 4] |= static_cast<uint32_t>(book.magnitudes[i] / 2) << (8 * (i % 4));
  }
  std::vector<uint16_t> halves(book.integers.size() / 2);
  for (size_t i = 0; i < halves.size(); ++i) halves[i] = to_half(book.step * book.magnitudes[i]);
  plan.halves = add(halves);

  const std::vector<int> steps = rank_steps(book);
  plan.fixed_point_limit = book.fixed_point_limit;
  plan.bucket_shift = bucket_shift(steps);
  plan.buckets = add(buckets_of(steps, plan.bucket_shift));
  if (!book.format.trellis) return plan;
  const std::vector<Nearest> nearest = nearest_levels(book, steps.size() + 1);
  plan.nearest = add(nearest);
  plan.plain = !book.format.wide() && !can_saturate(book, steps, nearest);
  return plan;
}

CodecPlan Tables::add_codec(const Codec& codec, std::string_view owner) {
  const CodecOptions& options = codec.options();
  require(options.method != Method::prod, owner, ": the GPU does not serve the method 'prod'");
  require(options.rotation == Rotation::hadamard, owner,
          ": the GPU serves only the rotation 'hadamard', got '", name(options.rotation), "'");
  require(options.outliers.empty(), owner, ": the GPU does not serve outlier channels");
  const std::optional<HadamardPlan> hadamard = codec.rotator().hadamard_plan();
  if (!hadamard || codec.dim() > cuda::kMaxDim) {
    fail(owner, ": on the GPU, dim must be from ", cuda::kMinDim, " to ", cuda::kMaxDim, ", got ",
         codec.dim());
  }

  CodecPlan plan{};
  plan.rotation = {static_cast<int>(codec.dim()),
                   static_cast<int>(hadamard->block),
                   static_cast<int>(ceil_div(codec.dim(), hadamard->block)),
                   static_cast<int>(hadamard->rounds),
                   add(hadamard->sources),
                   add(hadamard->factors)};
  for (const Run& run : codec.runs()) plan.runs[plan.run_count++] = add_run(run);
  plan.trellis = options.method == Method::trellis;
  plan.unbiased = options.method != Method::mse;
  return plan;
}

size_t Tables::bytes() const {
  size_t total = 0;
  for (const Memory& memory : held_) total += memory.size();
  return total;
}

}  // namespace rotaq::detail::gpu
