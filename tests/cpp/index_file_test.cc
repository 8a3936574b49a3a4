#include "index_support.h"
#include "store/index_format.h"

namespace rotaq::test {
namespace {

using Texts = std::vector<std::string>;

// A file with every kind of extent, and with some that a later save has left unused.
void save_everything(const std::filesystem::path& path) {
  const Matrix x = clustered(70, 4);
  Texts ids;
  for (size_t r = 0; r < 66; ++r) ids.push_back(std::to_string(r));
  Index index(x.dim, {2});
  index.add(x.rows().slice(0, 66), ids, Texts{"old"});
  reshape(index, Shape::partitioned);
  index.save(path);
  index.upsert(x.rows().slice(66, 2), Texts{"3", "new"});
  index.save(path);
}

TEST(IndexFile, SearchSaveAndLoadGiveTheSameResults) {
  const Folder folder;
  const Matrix queries = clustered(20, 128, 2);
  for (const Shape shape : kShapes) {
    Index index = index_of(clustered(5000, 128), {3, Metric::l2});
    reshape(index, shape);
    index.remove(numbers(100, 50));
    const Results expected = index.search(queries.rows(), 10);
    index.save(folder / "index");
    for (const bool mmap : {false, true}) {
      const Index loaded = Index::load(folder / "index", mmap);
      expect_same(loaded.search(queries.rows(), 10), expected);
      EXPECT_EQ(loaded.to_bytes(), read_file(folder / "index"));
    }
  }
}

TEST(IndexFile, EveryFlippedBitAndEveryTruncationIsRefused) {
  const Folder folder;
  save_everything(folder / "index");
  std::vector<uint8_t> bytes = read_file(folder / "index");
  const Matrix query = gaussian(1, 4);
  const Results expected = Index::from_bytes(bytes).search(query.rows(), 99);
  const detail::File file(folder / "index", detail::File::Access::update);
  for (size_t bit = 0; bit < 8 * bytes.size(); bit += kThorough ? 1 : 23) {
    const std::span<uint8_t> byte(&bytes[bit / 8], 1);
    const auto flip = [&] {
      byte[0] ^= 1U << (bit % 8);
      file.write(bit / 8, byte);
    };
    const auto use_mapped = [&] {
      const Index mapped = Index::load(folder / "index", true);
      expect_same(mapped.search(query.rows(), 99), expected);
      mapped.verify();
    };
    flip();
    ASSERT_THROW(Index::from_bytes(bytes), FormatError) << bit;
    ASSERT_THROW(use_mapped(), FormatError) << bit;
    flip();
  }
  for (size_t size = bytes.size(); size-- > 0;) {
    file.resize(size);
    ASSERT_THROW(Index::load(folder / "index", size % 2 == 0), FormatError) << size;
    ASSERT_THROW(Index::from_bytes({bytes.data(), size}), FormatError) << size;
  }
}

TEST(IndexFile, WildClaimsWithValidChecksumsAreRefused) {
  const std::vector<uint8_t> good = index_of(gaussian(77, 4)).to_bytes();
  const auto forged = [&](const auto& edit) {
    std::vector<uint8_t> bytes = good;
    auto header = detail::load_unaligned<detail::Header>(bytes.data());
    const auto manifest = std::span(bytes).last(header.manifest.padded());
    edit(header, manifest);
    header.manifest.checksum = detail::checksum_extent(manifest);
    header.checksum = header.own_checksum();
    detail::store_unaligned(bytes.data(), header);
    return [bytes] { Index::from_bytes(bytes); };
  };
  EXPECT_NO_THROW(forged([](auto&, auto) {})());
  EXPECT_THAT(forged([](auto& header, auto) { header.version = 2; }),
              fails_with<FormatError>("needs a newer rotaq"));
  EXPECT_THAT(forged([](auto& header, auto) { header.length = uint64_t{1} << 60; }),
              fails_with<FormatError>("ends too early"));
  const auto claim_rows = [](auto&, std::span<uint8_t> manifest) {
    const std::array<uint8_t, 8> rows{77};
    detail::store_unaligned(&*std::ranges::find_end(manifest, rows).begin(), uint64_t{1} << 60);
  };
  EXPECT_THAT(forged(claim_rows), fails_with<FormatError>("count of rows"));
}

TEST(IndexFile, ASmallChangeAppendsLittle) {
  const Folder folder;
  const Matrix x = clustered(20'000, 64);
  Index index = index_of(x);
  index.save(folder / "index");
  const std::vector<uint8_t> before = read_file(folder / "index");
  index.upsert(x.rows().slice(0, 10), numbers(10, 19'995));
  index.save(folder / "index");
  const std::vector<uint8_t> after = read_file(folder / "index");
  EXPECT_LT(after.size() - before.size(), before.size() / 100);
  EXPECT_TRUE(std::equal(before.begin() + 64, before.end(), after.begin() + 64));
}

TEST(IndexFile, ASaveOverSomeoneElsesChangeIsRefused) {
  const Folder folder;
  index_of(gaussian(100, 8)).save(folder / "index");
  Index ours = Index::load(folder / "index");
  Index theirs = Index::load(folder / "index");
  ours.remove(Ids{1});
  theirs.remove(Ids{2});
  theirs.save(folder / "index");
  EXPECT_THAT([&] { ours.save(folder / "index"); },
              fails_with<std::filesystem::filesystem_error>("has changed since"));
  EXPECT_FALSE(Index::load(folder / "index").contains(2));
  ours.save(folder / "index", true);
  EXPECT_FALSE(Index::load(folder / "index").contains(1));
}

TEST(IndexFile, AMappedIndexOutlivesSavesAndTakesChanges) {
  const Folder folder;
  const Matrix x = clustered(3000, 32);
  Index index = index_of(x);
  const Results expected = index.search(x.rows().slice(0, 3), 5);
  index.save(folder / "index");
  Index mapped = Index::load(folder / "index", true);
  for (const size_t removed : {10, 2900}) {  // The first save appends, and the second replaces.
    index.remove(numbers(removed));
    index.save(folder / "index");
    expect_same(mapped.search(x.rows().slice(0, 3), 5), expected);
  }
  EXPECT_EQ(mapped.remove(numbers(2000)), 2000);
  mapped.add(x.rows().slice(0, 1));
  EXPECT_EQ(ids_of(mapped.search(x.rows().slice(0, 1), 1)), Ids{3000});
}

}  // namespace
}  // namespace rotaq::test
