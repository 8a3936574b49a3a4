// The kernels that rule rows out, against plain sums and against the scores that they bound.

#include "index/sieve.h"

#include "index/picks.h"
#include "index/target.h"
#include "index_support.h"

namespace rotaq::test::sieves {
namespace {

using namespace detail;  // NOLINT(google-build-using-namespace)

// Eleven blocks, so that the last tile is not whole, and five queries, which is one past a tile.
class Bench {
 public:
  static constexpr size_t kRows = 11 * kBlockRows;
  static constexpr size_t kQueries = 5;

  Bench(size_t dim, const IndexOptions& options)
      : index(index_of(clustered(kRows, dim), options)),
        queries(clustered(kQueries, dim, 2)),
        rotated(rotate(Quantizer(dim, options.codec()), queries)),
        snapshot(core_of(index).snapshot()),
        targets(kQueries) {
    for (size_t q = 0; q < kQueries; ++q) {
      targets[q].assign(*snapshot, rotated[q].data(), length(queries[q]), 2, kSignKernels);
    }
  }

  // For each query, every row as a candidate in order. `bounds` stands in for the targets' own.
  std::vector<std::vector<Candidate>> sift(SignKernel kernel, size_t depth,
                                           const Bound* bounds = nullptr) const {
    std::vector<BlockRef> blocks;
    for (uint32_t row = 0; row < kRows; row += kBlockRows) {
      blocks.push_back({snapshot->layout().block(blocks_start(), row), {0, row}, ~uint64_t{0}});
    }
    std::vector<std::vector<Candidate>> passed(kQueries);
    std::vector<Sieve> sieves;
    for (const Target& target : targets) {
      sieves.push_back({target.signs(kernel), static_cast<uint32_t>(depth),
                        (bounds != nullptr ? bounds : target.sign_bounds(kernel).data())[depth - 1],
                        target.centres(), -1e30F, &passed[sieves.size()]});
    }
    Buffer<uint8_t> scratch;
    if (kernel == kWeights) sift_by_weights(*snapshot, blocks, blocks.size(), sieves);
    if (kernel == kCounts) sift_by_counts(*snapshot, blocks, blocks.size(), sieves, scratch);
    for (auto& candidates : passed) std::ranges::sort(candidates, {}, &Candidate::place);
    return passed;
  }

  [[nodiscard]] const uint8_t* blocks_start() const { return snapshot->segments[0].blocks->read(); }
  [[nodiscard]] size_t deepest(SignKernel kernel) const {
    size_t depth = SIZE_MAX;
    for (const Target& target : targets) depth = std::min(depth, target.sign_bounds(kernel).size());
    return depth;
  }

  Index index;
  Matrix queries;
  Matrix rotated;
  std::shared_ptr<const Snapshot> snapshot;
  std::vector<Target> targets;
};

int plain_sum(SignKernel kernel, const void* query, size_t depth, const float* row) {
  int sum = 0;
  if (kernel == kWeights) {
    for (size_t i = 0; i < depth * kUnit; ++i) {
      const SliceWeights& weights = static_cast<const SliceWeights*>(query)[i / kUnit];
      const auto bit = [&](const uint64_t* bits) {
        return static_cast<int>(bits[i / 64 % 2] >> (i % 64) & 1);
      };
      const bool agrees = (row[i] < 0) == (bit(weights.negative) == 1);
      sum += agrees ? bit(weights.ones) + 2 * bit(weights.twos) : 0;
    }
    return sum;
  }
  for (size_t i = 0; i < depth * Picks::kGroup; ++i) {
    const bool positive = row[static_cast<const uint16_t*>(query)[i] / Picks::kSpacing] > 0;
    sum += positive == (i % Picks::kGroup < Picks::kGroup / 2) ? 1 : 0;
  }
  return sum >> count_shift(depth);
}

TEST(Sieve, SumsAreThePlainOnes) {
  const std::vector<Bound> identity(Picks::kMaxGroups, {1, 0, 0});
  // The longer rows have more slices than a byte can tally.
  for (const auto& [dim, bits] : {std::pair<size_t, double>{650, 1}, {650, 3}, {1540, 2}}) {
    const Bench bench(dim, {.bits = bits, .center = false});
    RowDecoder decoder(*bench.snapshot);
    const Strided<float> rows = decoder.rows(bench.snapshot->live_places(0, 1), dim);
    for (const SignKernel kernel : {kWeights, kCounts}) {
      for (const size_t depth : {size_t{1}, bench.deepest(kernel) / 2, bench.deepest(kernel)}) {
        std::vector<float> expected;
        for (size_t i = 0; i < Bench::kQueries * Bench::kRows; ++i) {
          const size_t r = i % Bench::kRows;
          const int sum =
              plain_sum(kernel, bench.targets[i / Bench::kRows].signs(kernel), depth, rows[r]);
          expected.push_back(static_cast<float>(sum) *
                             bench.snapshot->layout().factors(bench.blocks_start(), r).scales[0]);
        }
        on_each_isa([&] {
          std::vector<float> found;
          for (const auto& candidates : bench.sift(kernel, depth, identity.data())) {
            for (const Candidate& candidate : candidates) found.push_back(candidate.bound);
          }
          EXPECT_TRUE(found == expected)
              << bench.index.dim() << " dimensions, " << bench.index.options().bits
              << " bits, kernel " << int{kernel} << ", depth " << depth;
        });
      }
    }
  }
}

// Two deviations are passed 2.3% of the time. More would lose neighbours, and far fewer time.
TEST(Sieve, BoundsFailAsSeldomAsTheySay) {
  for (const Metric metric : {Metric::cosine, Metric::l2}) {
    for (const double bits : {1.0, 2.5, 8.0}) {
      const Bench bench(520, {bits, metric});
      const Results all = bench.index.search(bench.queries.rows(), Bench::kRows);
      for (const SignKernel kernel : {kWeights, kCounts}) {
        for (const size_t depth : {size_t{1}, bench.deepest(kernel)}) {
          const auto passed = bench.sift(kernel, depth);
          double failed = 0;
          for (size_t i = 0; i < all.scores.size(); ++i) {
            const float score = metric == Metric::l2 ? -all.scores[i] / 2 : all.scores[i];
            failed += passed[i / Bench::kRows][ids_of(all)[i]].bound < score ? 1 : 0;
          }
          EXPECT_THAT(failed / static_cast<double>(all.scores.size()),
                      testing::AllOf(testing::Gt(0.005), testing::Lt(0.045)))
              << name(metric) << ", " << bits << " bits, kernel " << int{kernel} << ", depth "
              << depth;
        }
      }
    }
  }
}

TEST(Picks, TotalsAreThoseOfTheList) {
  const Matrix query = gaussian(1, 384);
  Picks picks;
  picks.assign(query[0].data(), 384);
  ASSERT_GE(picks.totals().size(), 6);
  std::vector<float> weights(384);
  for (size_t i = 0; i < picks.totals().size() * Picks::kGroup; ++i) {
    weights[picks.data()[i] / Picks::kSpacing] += i % Picks::kGroup < Picks::kGroup / 2 ? 1 : -1;
    if ((i + 1) % Picks::kGroup != 0) continue;
    EXPECT_NEAR(picks.totals()[i / Picks::kGroup].along, dot(weights, query[0]), 0.01);
    EXPECT_EQ(picks.totals()[i / Picks::kGroup].squares, dot(weights, weights));
  }
  EXPECT_GT(dot(weights, query[0]) / length(weights) / length(query[0]), 0.92);

  picks.assign(std::vector<float>(128, 1).data(), 128);
  EXPECT_TRUE(picks.totals().empty());
}

}  // namespace
}  // namespace rotaq::test::sieves
