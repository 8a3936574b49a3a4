#include <atomic>
#include <map>
#include <thread>

#include "index_support.h"

namespace rotaq::test {
namespace {

std::map<int64_t, float> scores_by_id(const Index& index, const Rows& query) {
  const Results all = index.search(query, std::max<size_t>(index.size(), 1), kExhaustive);
  std::map<int64_t, float> scores;
  for (size_t i = 0; i < all.scores.size(); ++i) scores[ids_of(all)[i]] = all.scores[i];
  EXPECT_EQ(scores.size(), all.scores.size());
  return scores;
}

// An index beside a map of what it must hold. A row's first score must stay for its life.
class Model {
 public:
  explicit Model(uint64_t seed) : random_(seed, 0), index_(kDim) { shrink_limits(); }

  void step() {
    switch (random_.below(8)) {
      case 0:
        remove();
        break;
      case 1:
        index_.save(folder_ / "index");
        if (random_.below(2) == 0) index_ = Index::load(folder_ / "index", random_.below(2) == 0);
        shrink_limits();
        break;
      case 2:
        remove_label();
        break;
      default:
        put();
    }
    check();
  }

  bool was_sorted = false;
  bool was_partitioned = false;

 private:
  static constexpr size_t kDim = 128;
  struct Row {
    float score;
    int64_t label;
    bool scored = false;
  };

  void shrink_limits() { core_of(index_).limits = {1000, 20000, 6000}; }

  // A run of ids, or scattered ones; a few, or thousands.
  Ids some_ids() {
    Ids ids = numbers(1 + random_.below(random_.below(2) == 0 ? 4 : 3000), random_.below(30'000));
    const int64_t step = std::array<int64_t, 4>{1, 1, -3, int64_t{1} << 32}[random_.below(4)];
    for (int64_t& id : ids) id *= step;
    return ids;
  }

  void put() {
    const Ids ids = some_ids();
    const Matrix x = clustered(ids.size(), kDim, random_.bits());
    const int64_t label = random_.below(20);
    if (std::ranges::any_of(ids, [&](int64_t id) { return rows_.contains(id); })) {
      EXPECT_THAT([&] { index_.add(x.rows(), ids); }, fails_with("exists"));
      index_.upsert(x.rows(), ids, Ids{label});
    } else if (random_.below(3) == 0) {
      Index other(kDim);
      other.add(x.rows(), ids, Ids{label});
      index_.merge(other);
    } else {
      index_.add(x.rows(), ids, Ids{label});
    }
    for (size_t r = 0; r < ids.size(); ++r) {
      rows_[ids[r]] = {static_cast<float>(closeness(Metric::cosine, query_[0], x[r])), label};
    }
  }

  void remove() {
    const Ids ids = some_ids();
    size_t found = 0;
    for (const int64_t id : ids) found += rows_.erase(id);
    EXPECT_EQ(index_.remove(ids), found);
  }

  void remove_label() {
    const int64_t label = random_.below(20);
    EXPECT_EQ(index_.remove_label(label),
              std::erase_if(rows_, [&](const auto& entry) { return entry.second.label == label; }));
  }

  void check() {
    ASSERT_EQ(index_.size(), rows_.size());
    if (rows_.empty()) return;
    const auto scores = scores_by_id(index_, query_.rows());
    for (auto& [id, row] : rows_) {
      ASSERT_NEAR(scores.at(id), row.score, row.scored ? 0 : 0.05) << id;
      row = {scores.at(id), row.label, true};
    }
    EXPECT_EQ(index_.labels(Ids{rows_.begin()->first})[0], Key(rows_.begin()->second.label));
    was_sorted |= core_of(index_).snapshot()->segments.front().sorted;
    was_partitioned |= index_.partitions() > 0;
  }

  detail::Random random_;
  Folder folder_;
  Index index_;
  Matrix query_ = clustered(1, kDim, 9);
  std::map<int64_t, Row> rows_;
};

TEST(IndexChange, RandomSequencesAgreeWithAPlainModel) {
  for (const uint64_t seed : {1, 2}) {
    Model model(seed);
    for (int step = 0; step < 60 && !HasFailure(); ++step) model.step();
    EXPECT_TRUE(model.was_sorted);
    EXPECT_TRUE(model.was_partitioned);
  }
}

TEST(IndexChange, ReplacingEveryRowGrowsNeitherMemoryNorFile) {
  const Folder folder;
  Index index(32);
  size_t memory = 0;
  size_t file = 0;
  for (uint64_t round = 0; round < 100; ++round) {
    const Matrix x = gaussian(300, 32, round);
    index.upsert(x.rows(), numbers(300));
    index.save(folder / "index");
    ASSERT_EQ(ids_of(index.search(x.rows().slice(7, 1), 1)), Ids{7});
    if (round < 10) {
      memory = std::max(memory, index.nbytes());
      file = std::max<size_t>(file, file_size(folder / "index"));
    }
    ASSERT_LE(index.nbytes(), memory * 5 / 4);
    ASSERT_LE(file_size(folder / "index"), file * 5 / 4);
  }
}

TEST(IndexChange, RowsThatDriftAwayKeepTheirRecall) {
  Index index(64, {4, Metric::l2});
  Matrix x(0, 0);
  Matrix queries(0, 0);
  for (uint64_t round = 0; round < 40; ++round) {
    x = gaussian(1000, 64, round);
    queries = gaussian(50, 64, 99);
    for (Matrix* matrix : {&x, &queries}) {
      for (float& value : matrix->values) value += 0.25F * static_cast<float>(round);
    }
    index.upsert(x.rows(), numbers(x.count));
  }
  EXPECT_GT(
      recall(ids_of(index.search(queries.rows(), 10)), neighbours(x, queries, 10, Metric::l2), 10),
      0.82);
}

// With a weak hash this would take minutes, and the test's time limit would end it.
TEST(IndexChange, IdsWithNoLowBitsAreFound) {
  Ids ids = numbers(100'000);
  for (int64_t& id : ids) id <<= 32;
  Index index(2);
  index.add(gaussian(ids.size(), 2).rows(), ids);
  EXPECT_EQ(index.remove(ids), ids.size());
}

TEST(IndexChange, IdsAtTheEndsOfTheirRangeSurviveRewriting) {
  for (const int64_t first :
       {INT64_MIN, int64_t{-70'000}, int64_t{UINT32_MAX}, INT64_MAX - 65'535}) {
    const Ids ids{first + 65'535, first, first + 9};
    Index index(4);
    index.add(gaussian(3, 4).rows(), ids);
    reshape(index, Shape::sorted);
    EXPECT_THAT(std::get<Ids>(Index::from_bytes(index.to_bytes()).ids()),
                testing::UnorderedElementsAreArray(ids));
  }
}

TEST(IndexChange, ABadRowLateInACallChangesNothing) {
  Matrix x = clustered(3000, 64);
  Index index = index_of(x);
  const std::vector<uint8_t> before = index.to_bytes();
  x[2900][3] = NAN;
  EXPECT_THAT([&] { index.upsert(x.rows(), numbers(3000, 1500)); },
              fails_with("row 2900 has NaN at column 3; nothing was added"));
  EXPECT_EQ(index.to_bytes(), before);
  index.add(x.rows().slice(0, 1));
  EXPECT_TRUE(index.contains(3000));
  EXPECT_FALSE(index.contains(3001));
}

// The writer keeps ids 2n and 2n + 1 together, with one vector, so any state has whole pairs.
TEST(IndexChange, SearchesBesideAWriterSeeWholeCalls) {
  const Matrix x = clustered(600, 128);
  Index index(x.dim);
  const auto put = [&](int64_t n) {
    Matrix pair(2, x.dim);
    for (const size_t r : {0, 1}) std::ranges::copy(x[n], pair[r].begin());
    index.upsert(pair.rows(), numbers(2, 2 * n));
  };
  for (int64_t n = 0; n < 300; ++n) put(n);
  std::atomic<int> searches = 0;
  std::vector<std::jthread> readers;
  for (size_t reader = 0; reader < 4; ++reader) {
    readers.emplace_back([&, reader](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++searches) {
        const Results found = index.search(x.rows().slice(reader, 1), 2000);
        std::map<int64_t, int> pairs;
        for (size_t i = 0; i < found.scores.size(); ++i) ++pairs[ids_of(found)[i] / 2];
        EXPECT_EQ(2 * pairs.size(), found.scores.size());
        EXPECT_EQ(ids_of(index.search(x.rows().slice(reader, 1), 1)).at(0) / 2, reader);
      }
    });
  }
  for (int64_t turn = 0; turn < 600 || searches < 40; ++turn) {
    index.remove(numbers(2, 2 * (4 + turn % 596)));
    put(4 + (turn + 296) % 596);
  }
}

}  // namespace
}  // namespace rotaq::test
