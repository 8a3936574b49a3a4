#include <map>

#include "index_support.h"

namespace rotaq::test {
namespace {

TEST(IndexSearch, ScoresAreThoseOfTheReconstructedRows) {
  for (const Metric metric : {Metric::cosine, Metric::ip}) {
    for (const Method method : kMethods) {
      for (const Rotation rotation : kRotations) {
        const IndexOptions options{2.5, metric, method, rotation};
        SCOPED_TRACE(describe(135, options.codec()));
        const Matrix x = clustered(150, 135);
        const Matrix queries = clustered(4, 135, 2);
        const Index index = index_of(x, options);
        Matrix stored(x.count, x.dim);
        index.reconstruct(numbers(x.count), stored.values);
        const Results found = index.search(queries.rows(), x.count);
        for (size_t i = 0; i < found.scores.size(); ++i) {
          const auto query = queries[i / x.count];
          const double unit = metric == Metric::cosine ? 1 : length(query) * length(x[0]);
          const double product = dot(query, stored[ids_of(found)[i]]);
          const double expected =
              metric == Metric::cosine ? std::clamp(product / length(query), -1.0, 1.0) : product;
          ASSERT_NEAR(found.scores[i], expected, 1e-3 * unit);
        }
      }
    }
  }
}

TEST(IndexSearch, DistancesAreTheTrueOnes) {
  const Matrix x = clustered(500, 128);
  const Matrix queries = clustered(3, 128, 2);
  const Results found = index_of(x, {8, Metric::l2}).search(queries.rows(), x.count);
  for (size_t i = 0; i < found.scores.size(); ++i) {
    const double distance = squared_distance(queries[i / x.count], x[ids_of(found)[i]]);
    ASSERT_NEAR(found.scores[i], distance, 0.005 * distance);
  }
}

TEST(IndexSearch, GivesTheSameBytesAndResultsOnEveryIsaThreadCountAndBatch) {
  for (const double bits : {1.0, 3.5, 6.0}) {
    const Matrix x = clustered(1500, 200);
    const Matrix queries = clustered(9, 200, 2);
    const Index first = index_of(x, {bits});
    const Results expected = first.search(queries.rows(), 5, kExhaustive);
    on_each_isa([&] {
      for (const size_t threads : {1, 2}) {
        set_num_threads(threads);
        const Index index = index_of(x, {bits});
        EXPECT_EQ(index.to_bytes(), first.to_bytes());
        expect_same(index.search(queries.rows(), 5, kExhaustive), expected);
        expect_same(search_one_by_one(index, queries, 5, kExhaustive), expected);
      }
    });
  }
  set_num_threads(0);
}

// What a shortcut finds must have the score that the exhaustive scan gives it.
void expect_nearly_exhaustive(const Index& index, const Matrix& queries) {
  const Results all = index.search(queries.rows(), 10, kExhaustive);
  std::map<std::pair<size_t, int64_t>, float> scores;
  for (size_t i = 0; i < all.scores.size(); ++i) scores[{i / 10, ids_of(all)[i]}] = all.scores[i];
  for (const Results& found :
       {index.search(queries.rows(), 10), search_one_by_one(index, queries, 10)}) {
    EXPECT_GE(recall(ids_of(found), ids_of(all), 10), 0.995);
    for (size_t i = 0; i < found.scores.size(); ++i) {
      const auto known = scores.find({i / 10, ids_of(found)[i]});
      EXPECT_TRUE(known == scores.end() || known->second == found.scores[i]);
    }
  }
}

TEST(IndexSearch, DefaultHasTheExhaustiveRecallOnGaussianAndOnShiftedRows) {
  Matrix x = gaussian(40'000, 128);
  Matrix queries = gaussian(60, 128, 2);
  expect_nearly_exhaustive(index_of(x), queries);
  for (Matrix* matrix : {&x, &queries}) {
    for (float& value : matrix->values) value += 2;
  }
  expect_nearly_exhaustive(index_of(x), queries);
}

TEST(IndexSearch, DefaultHasTheExhaustiveRecallInEveryShape) {
  const Matrix x = clustered(8000, 256);
  const Matrix queries = clustered(60, 256, 2);
  for (const Metric metric : kMetrics) {
    for (const Shape shape : kShapes) {
      SCOPED_TRACE(testing::Message() << name(metric) << " " << int(shape));
      Index index = index_of(x, {shape == Shape::sorted ? 1.0 : 4.0, metric});
      reshape(index, shape);
      expect_nearly_exhaustive(index, queries);
    }
  }
}

TEST(IndexSearch, LessEffortStillFindsMostNeighbours) {
  const Matrix queries = gaussian(50, 12, 2);
  Index index = index_of(gaussian(20'000, 12));
  reshape(index, Shape::partitioned);
  const Ids all = ids_of(index.search(queries.rows(), 10, kExhaustive));
  const double least = recall(ids_of(index.search(queries.rows(), 10, {.effort = 1e-4})), all, 10);
  EXPECT_GT(least, 0.2);
  EXPECT_LT(least, 0.9);
}

TEST(IndexSearch, PartitionsTakeRowsWithNoSpreadOrWithAWildOne) {
  const Matrix kinds = gaussian(3, 300);
  Matrix repeated(6000, 300);
  for (size_t r = 0; r < repeated.count; ++r) std::ranges::copy(kinds[r % 3], repeated[r].begin());
  Matrix wild = clustered(6000, 300);
  for (float& value : wild[3000]) value *= 1e6F;
  for (const Metric metric : kMetrics) {
    for (const Matrix& x : {Matrix(6000, 300), repeated, wild}) {
      Index index = index_of(x, {4, metric});
      reshape(index, Shape::partitioned);
      const Rows queries = x.rows().slice(0, 5);
      EXPECT_EQ(Index::from_bytes(index.to_bytes()).search(queries, 1).scores,
                index.search(queries, 1, kExhaustive).scores);
    }
  }
}

TEST(IndexSearch, PartitionsAreTheSameOnEveryMachine) {
  const Matrix x = clustered(3000, 200);
  const auto saved = [&](size_t threads) {
    set_num_threads(threads);
    Index index = index_of(x, {2});
    reshape(index, Shape::partitioned);
    set_num_threads(0);
    return index.to_bytes();
  };
  const auto expected = saved(1);
  on_each_isa([&] { EXPECT_TRUE(saved(3) == expected); });
}

TEST(IndexSearch, RanksAlikeAtAnyMagnitude) {
  const Matrix x = clustered(400, 128);
  const Matrix queries = clustered(5, 128, 2);
  const auto times = [](Matrix matrix, float gain) {
    for (float& value : matrix.values) value *= gain;
    return matrix;
  };
  for (const Metric metric : {Metric::cosine, Metric::ip}) {
    const Index index = index_of(x, {4, metric});
    const Ids expected = ids_of(index.search(queries.rows(), 5));
    for (const float gain : {1e-11F, 1e11F}) {
      EXPECT_EQ(ids_of(index.search(times(queries, gain).rows(), 5)), expected);
      const float power = std::exp2(std::round(std::log2(gain)));  // It rounds no value.
      EXPECT_EQ(ids_of(index_of(times(x, power), {4, metric}).search(queries.rows(), 5)), expected);
    }
  }
}

TEST(IndexSearch, ZerosAndOwnRowsScoreWithinRange) {
  Matrix x = clustered(300, 130);
  for (const size_t r : {0, 70}) std::ranges::fill(x[r], 0.0F);
  for (const Metric metric : kMetrics) {
    const Results found = index_of(x, {2, metric}).search(x.rows().slice(0, 20), x.count);
    ASSERT_EQ(found.scores.size(), 20 * x.count);
    for (const float score : found.scores) {
      ASSERT_TRUE(std::isfinite(score));
      ASSERT_TRUE(metric != Metric::cosine || std::abs(score) <= 1);
      ASSERT_TRUE(metric != Metric::l2 || score >= 0);
    }
  }
}

TEST(IndexSearch, CosineIgnoresLength) {
  Matrix x = gaussian(1000, 64);
  for (size_t i = 0; i < x.values.size(); ++i) x.values[i] *= static_cast<float>(1 + i / 64 % 6);
  const Matrix queries = gaussian(20, 64, 2);
  EXPECT_GT(recall(ids_of(index_of(x, {8}).search(queries.rows(), 10)),
                   neighbours(x, queries, 10, Metric::cosine), 10),
            0.97);
}

TEST(IndexSearch, OrderAndBatchingOfRowsDoNotCostRecall) {
  const Matrix x = clustered(6000, 64);
  const Matrix queries = clustered(150, 64, 2);
  const Ids truth = neighbours(x, queries, 10, Metric::cosine);
  const Index bulk = index_of(x);
  const Results expected = bulk.search(queries.rows(), 10, kExhaustive);

  Index one_then_all(x.dim);
  one_then_all.add(x.rows().slice(0, 1));
  one_then_all.add(x.rows().slice(1, x.count - 1));
  expect_same(one_then_all.search(queries.rows(), 10, kExhaustive), expected);
  Index one_by_one(x.dim);
  for (size_t r = 0; r < x.count; ++r) one_by_one.add(x.rows().slice(r, 1));
  expect_same(one_by_one.search(queries.rows(), 10, kExhaustive), expected);

  // A row's own cluster is the direction along which the rows differ most.
  Ids order = numbers(x.count);
  std::ranges::sort(order, {}, [&](int64_t r) { return dot(x[r], x[0]) - dot(x[r], x[1]); });
  Matrix sorted(x.count, x.dim);
  for (size_t r = 0; r < x.count; ++r) std::ranges::copy(x[order[r]], sorted[r].begin());
  Index in_order(x.dim);
  in_order.add(sorted.rows(), order);
  EXPECT_GT(recall(ids_of(in_order.search(queries.rows(), 10)), truth, 10),
            recall(ids_of(expected), truth, 10) - 0.025);
}

TEST(IndexSearch, ARowOppositeToAllOthersScoresMinusOne) {
  Matrix x = gaussian(1201, 64);
  for (size_t r = 0; r < x.count; ++r) x[r][0] = r < 1200 ? 100 : -100;
  Matrix query(1, 64);
  query[0][0] = 1;
  const Results found = index_of(x).search(query.rows(), x.count);
  EXPECT_EQ(ids_of(found).back(), 1200);
  EXPECT_NEAR(found.scores.back(), -1, 0.01);
}

TEST(IndexSearch, DistancesFarFromTheOriginKeepTheirRecall) {
  Matrix x = gaussian(2000, 128);
  Matrix queries = gaussian(60, 128, 2);
  const Ids truth = neighbours(x, queries, 10, Metric::l2);
  const auto measure = [&] {
    return recall(ids_of(index_of(x, {4, Metric::l2}).search(queries.rows(), 10)), truth, 10);
  };
  const double around_origin = measure();
  for (Matrix* matrix : {&x, &queries}) {
    for (float& value : matrix->values) value += 100;
  }
  EXPECT_GT(around_origin, 0.85);
  EXPECT_GT(measure(), around_origin - 0.03);
}

TEST(IndexSearch, GivesKRowsOrAllInOrder) {
  Index index = index_of(clustered(12'000, 128));
  const Matrix queries = clustered(33, 128, 2);
  for (const Shape shape : kShapes) {
    reshape(index, shape);
    for (const auto& [count, k] : std::vector<std::pair<size_t, size_t>>{
             {0, 3}, {1, 1}, {9, 1}, {10, 7}, {11, 10'000}, {33, 100}, {2, 20'000}}) {
      const Results found = index.search(queries.rows().slice(0, count), k);
      ASSERT_EQ(found.offsets.size(), count + 1);
      for (size_t q = 0; q < count; ++q) {
        const size_t size = found.offsets[q + 1] - found.offsets[q];
        ASSERT_EQ(size, std::min(k, index.size()));
        EXPECT_TRUE(std::ranges::is_sorted(std::span(found.scores).subspan(found.offsets[q], size),
                                           std::greater()));
      }
    }
  }
}

TEST(IndexSearch, FiltersGiveExactlyTheRowsThatMatch) {
  const Matrix x = clustered(12'000, 128);
  const Matrix queries = clustered(20, 128, 2);
  Ids labels(x.count);
  for (size_t r = 0; r < x.count; ++r) labels[r] = r % 1000 == 0 ? 0 : r % 50 == 0 ? 1 : 2 + r % 2;
  Index index(x.dim);
  index.add(x.rows(), {}, labels);
  for (const Shape shape : kShapes) {
    reshape(index, shape);
    const Rows query = queries.rows().slice(0, 1);
    EXPECT_EQ(ids_of(index.search(query, 5, {.allow = Ids{40, -7, 99'999}})), Ids{40});
    EXPECT_EQ(ids_of(index.search(query, 5, {.allow = Ids{}})), Ids{});
    EXPECT_EQ(ids_of(index.search(query, 5, {.label = Key(9)})), Ids{});
    EXPECT_EQ(ids_of(index.search(query, 5, {.allow = Ids{0, 1, 50}, .label = Key(1)})), Ids{50});
    for (const int64_t label : {0, 1, 2}) {
      const Ids all =
          ids_of(index.search(queries.rows(), 10, {.label = label, .exhaustive = true}));
      for (const int64_t id : all) ASSERT_EQ(labels[id], label);
      EXPECT_EQ(all.size(), 10 * queries.count);
      EXPECT_GE(recall(ids_of(index.search(queries.rows(), 10, {.label = label})), all, 10), 0.99);
      EXPECT_GE(recall(ids_of(search_one_by_one(index, queries, 10, {.label = label})), all, 10),
                0.99);
    }
  }
}

TEST(IndexSearch, ARangeHoldsTheRowsUpToItsThreshold) {
  const Matrix query = clustered(1, 128, 2);
  for (const Metric metric : kMetrics) {
    Index index = index_of(clustered(6000, 128), {4, metric});
    for (const Shape shape : kShapes) {
      reshape(index, shape);
      const Results best = index.search(query.rows(), 100, kExhaustive);
      expect_same(index.range_search(query.rows(), best.scores.back(), kExhaustive), best);
      EXPECT_GE(index.range_search(query.rows(), best.scores.back()).scores.size(), 99);
    }
  }
}

}  // namespace
}  // namespace rotaq::test
