// The C API must give what the C++ one gives, and turn every failure into a status.

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <string>
#include <thread>

#include "rotaq/index.h"
#include "rotaq/kv_cache.h"
#include "rotaq/rotaq.h"
#include "support.h"

namespace rotaq::test {
namespace {

using testing::ElementsAre;
using testing::ElementsAreArray;
using testing::HasSubstr;

#define EXPECT_OK(call) EXPECT_EQ(call, ROTAQ_OK) << rotaq_last_error()

// Receives a handle, and frees it.
template <class T, void (*kFree)(T*)>
struct Owned {
  Owned() = default;
  Owned(const Owned&) = delete;
  ~Owned() { kFree(it); }

  T* it = nullptr;
};
using CBytes = Owned<rotaq_bytes, rotaq_bytes_free>;
using CIndex = Owned<rotaq_index, rotaq_index_free>;
using CCache = Owned<rotaq_kv, rotaq_kv_free>;
using CQuantizer = Owned<rotaq_quantizer, rotaq_quantizer_free>;
using CResults = Owned<rotaq_results, rotaq_results_free>;

rotaq_rows view(const Matrix& x, size_t count) { return {x.values.data(), count, x.dim, 0, 0}; }

std::string scratch_file() { return testing::TempDir() + "rotaq-c-" + std::to_string(getpid()); }

TEST(CApi, QuantizerMatchesCpp) {
  const Matrix x = gaussian(9, 40);
  const Quantizer expected(40, {2.5, Method::prod, Rotation::rotor, 7}, x[0]);
  const rotaq_codec_options options{2.5, ROTAQ_PROD, ROTAQ_ROTOR, 7, nullptr, 0};
  CQuantizer first;
  CQuantizer q;
  CBytes bytes;
  EXPECT_OK(rotaq_quantizer_new(40, &options, x[0].data(), &first.it));
  EXPECT_OK(rotaq_quantizer_to_bytes(first.it, &bytes.it));
  EXPECT_OK(rotaq_quantizer_from_bytes(bytes.it->data, bytes.it->size, &q.it));

  const size_t size = rotaq_quantizer_code_size(q.it);
  std::vector<uint8_t> codes(9 * size);
  std::vector<float> rows(9 * rotaq_quantizer_dim(q.it));
  const rotaq_rows all = view(x, 9);
  EXPECT_OK(rotaq_quantizer_encode(q.it, &all, codes.data(), codes.size()));
  EXPECT_OK(rotaq_quantizer_decode(q.it, codes.data(), codes.size(), rows.data(), rows.size()));
  EXPECT_EQ(codes, encode(expected, x));
  EXPECT_EQ(rows, decode(expected, codes).values);

  const rotaq_rows one = view(x, 1);
  std::vector<float> wanted(9);
  std::vector<float> got(9);
  expected.inner_products(Rows(x[0]), codes, wanted);
  EXPECT_OK(rotaq_quantizer_inner_products(q.it, &one, codes.data(), codes.size(), got.data(), 9));
  EXPECT_EQ(got, wanted);
  expected.score_codes(std::span(codes).first(size), codes, Metric::cosine, wanted);
  EXPECT_OK(rotaq_quantizer_score_codes(q.it, codes.data(), size, codes.data(), codes.size(),
                                        ROTAQ_COSINE, got.data(), 9));
  EXPECT_EQ(got, wanted);

  Owned<rotaq_query, rotaq_query_free> query;
  expected.prepare(Rows(x[0]), Metric::l2).score(codes, wanted);
  EXPECT_OK(rotaq_quantizer_prepare(q.it, &one, ROTAQ_L2, &query.it));
  EXPECT_OK(rotaq_query_score(query.it, codes.data(), codes.size(), got.data(), 9));
  EXPECT_EQ(got, wanted);
  const uint8_t* const last = &codes[8 * size];
  EXPECT_OK(rotaq_query_score_each(query.it, &last, got.data(), 1));
  EXPECT_EQ(got[0], wanted[8]);
}

TEST(CApi, IndexMatchesCppThroughAFile) {
  const Matrix x = gaussian(200, 32);
  Index expected(32, {.bits = 3, .metric = Metric::l2});
  expected.add(x.rows());
  rotaq_index_options options = rotaq_index_defaults();
  options.codec.bits = 3;
  options.metric = ROTAQ_L2;
  CIndex built;
  CIndex index;
  const rotaq_rows all = view(x, 200);
  EXPECT_OK(rotaq_index_new(32, &options, &built.it));
  EXPECT_OK(rotaq_index_add(built.it, &all, nullptr, nullptr));
  EXPECT_OK(rotaq_index_save(built.it, scratch_file().c_str(), false));
  EXPECT_OK(rotaq_index_load(scratch_file().c_str(), true, &index.it));
  EXPECT_OK(rotaq_index_verify(index.it));
  std::filesystem::remove(scratch_file());

  // Every other row of the first six.
  const rotaq_rows queries{x.values.data(), 3, 32, ROTAQ_FLOAT32, 256};
  const Results wanted = expected.search({x.values.data(), Scalar::float32, 3, 32, 256}, 5);
  CResults got;
  EXPECT_OK(rotaq_index_search(index.it, &queries, 5, nullptr, &got.it));
  EXPECT_THAT(wanted.offsets, ElementsAreArray(got.it->offsets, 4));
  EXPECT_THAT(wanted.scores, ElementsAreArray(got.it->scores, 15));
  EXPECT_THAT(std::get<1>(wanted.ids), ElementsAreArray(got.it->ids.integers, got.it->ids.count));

  rotaq_search_options exactly = rotaq_search_defaults();
  exactly.rerank = &all;
  CResults reranked;
  CResults near;
  EXPECT_OK(rotaq_index_search(index.it, &queries, 1, &exactly, &reranked.it));
  EXPECT_NEAR(reranked.it->scores[2], 0, 1e-4);
  EXPECT_OK(rotaq_index_range_search(index.it, &queries, 10, nullptr, &near.it));
  EXPECT_THAT(std::span(near.it->ids.integers, near.it->ids.count), ElementsAre(0, 2, 4));
}

TEST(CApi, IndexTakesStringIdsLabelsAndACallback) {
  Matrix x = gaussian(3, 16);
  const char* const names[] = {"a\0z", "b", "c"};
  const size_t lengths[] = {3, 1, 1};
  const int64_t tenants[] = {7, 8, 8};
  const rotaq_keys ids{3, nullptr, names, lengths};
  const rotaq_keys labels{3, tenants, nullptr, nullptr};
  const rotaq_rows all = view(x, 3);
  const rotaq_rows one = view(x, 1);
  CIndex part;
  CIndex index;
  EXPECT_OK(rotaq_index_new(16, nullptr, &part.it));
  EXPECT_OK(rotaq_index_new(16, nullptr, &index.it));
  EXPECT_OK(rotaq_index_upsert(part.it, &all, &ids, &labels));
  EXPECT_OK(rotaq_index_merge(index.it, part.it));

  const rotaq_keys seven{1, tenants, nullptr, nullptr};
  rotaq_search_options options = rotaq_search_defaults();
  options.label = &seven;
  options.context = &x;
  options.fetch = [](void* context, const rotaq_keys* wanted, rotaq_rows* rows) {
    *rows = view(*static_cast<Matrix*>(context), 1);
    return wanted->count == 1;
  };
  CResults got;
  EXPECT_OK(rotaq_index_search(index.it, &one, 3, &options, &got.it));
  ASSERT_EQ(got.it->ids.count, 1);
  EXPECT_EQ(std::string(got.it->ids.strings[0], got.it->ids.lengths[0]), std::string(names[0], 3));
  EXPECT_NEAR(got.it->scores[0], 1, 1e-6);
  options.label = nullptr;
  EXPECT_EQ(rotaq_index_search(index.it, &one, 3, &options, &got.it), ROTAQ_INVALID_ARGUMENT);

  const rotaq_keys none{};
  CResults nothing;
  options = rotaq_search_defaults();
  options.allow = &none;
  EXPECT_OK(rotaq_index_search(index.it, &one, 3, &options, &nothing.it));
  EXPECT_EQ(nothing.it->offsets[1], 0);

  const rotaq_keys b{1, nullptr, names + 1, nullptr};
  std::vector<float> row(16);
  EXPECT_OK(rotaq_index_reconstruct(index.it, &b, row.data(), 16));
  EXPECT_GT(dot(row, x[1]) / length(x[1]), 0.98);
  size_t removed = 0;
  bool found = true;
  EXPECT_OK(rotaq_index_remove(index.it, &b, nullptr));
  EXPECT_OK(rotaq_index_remove_label(index.it, &seven, &removed));
  EXPECT_OK(rotaq_index_contains(index.it, &b, &found));
  EXPECT_EQ(removed, 1);
  EXPECT_FALSE(found);

  CBytes bytes;
  CIndex copy;
  Owned<rotaq_keys, rotaq_keys_free> left;
  EXPECT_OK(rotaq_index_to_bytes(index.it, &bytes.it));
  EXPECT_OK(rotaq_index_from_bytes(bytes.it->data, bytes.it->size, &copy.it));
  EXPECT_OK(rotaq_index_ids(copy.it, &left.it));
  ASSERT_EQ(left.it->count, 1);
  EXPECT_STREQ(left.it->strings[0], "c");
}

TEST(CApi, CacheMatchesCpp) {
  constexpr size_t kTokens = 200;
  const Matrix x = gaussian(2 * kTokens, 64);
  const Heads past(x.values.data(), 2, kTokens, 64);
  const Heads step(x.values.data(), 2, 1, 64);
  const float sinks[] = {1, 2};
  KVCache expected(2, 64, {.key_bits = 5, .exact_recent = 16});
  expected.append(past, past);
  std::vector<float> wanted(128);
  expected.extend(step, step, step, wanted, {.scale = 0.1F, .window = 150, .sinks = sinks});

  rotaq_kv_options options = rotaq_kv_defaults();
  options.key_bits = 5;
  options.exact_recent = 16;
  const rotaq_heads c_past{view(x, kTokens), 2, 0};
  const rotaq_heads c_step{view(x, 1), 2, 0};
  const rotaq_attention_options attention{0.1F, false, 150, 0, sinks, nullptr};
  CCache first;
  CCache cache;
  std::vector<float> got(128);
  EXPECT_OK(rotaq_kv_new(2, 64, &options, &first.it));
  EXPECT_OK(rotaq_kv_append(first.it, &c_past, &c_past, nullptr));
  EXPECT_OK(rotaq_kv_copy(first.it, &cache.it));
  EXPECT_OK(rotaq_kv_reset(first.it));
  EXPECT_EQ(rotaq_kv_size(first.it), 0);
  EXPECT_OK(rotaq_kv_extend(cache.it, &c_step, &c_step, &c_step, &attention, got.data(), 128));
  EXPECT_EQ(got, wanted);

  expected.crop(190);
  expected.attend(step, wanted);
  CCache loaded;
  CBytes bytes;
  EXPECT_OK(rotaq_kv_crop(cache.it, 190));
  EXPECT_OK(rotaq_kv_save(cache.it, scratch_file().c_str()));
  EXPECT_OK(rotaq_kv_load(scratch_file().c_str(), &loaded.it));
  std::filesystem::remove(scratch_file());
  EXPECT_OK(rotaq_kv_attend(loaded.it, &c_step, nullptr, got.data(), 128));
  EXPECT_EQ(got, wanted);
  expected.forget(100);
  EXPECT_OK(rotaq_kv_forget(cache.it, 100));
  EXPECT_OK(rotaq_kv_to_bytes(cache.it, &bytes.it));
  EXPECT_THAT(expected.to_bytes(), ElementsAreArray(bytes.it->data, bytes.it->size));
}

TEST(CApi, FailuresHaveAStatusAndAMessage) {
  const auto expect_failure = [](rotaq_status got, rotaq_status wanted, const char* text) {
    EXPECT_EQ(got, wanted);
    EXPECT_THAT(rotaq_last_error(), HasSubstr(text));
  };
  CIndex index;
  rotaq_index_options options = rotaq_index_defaults();
  options.metric = 256;
  expect_failure(rotaq_index_new(8, &options, &index.it), ROTAQ_INVALID_ARGUMENT, "metric");
  expect_failure(rotaq_index_new(8, nullptr, nullptr), ROTAQ_INVALID_ARGUMENT, "out must not");
  const rotaq_status absent = rotaq_index_load("no-such.rq", false, &index.it);
  EXPECT_EQ(errno, ENOENT);
  expect_failure(absent, ROTAQ_IO_ERROR, "no-such.rq");
  const uint8_t junk[600] = {};
  EXPECT_EQ(rotaq_index_from_bytes(junk, sizeof junk, &index.it), ROTAQ_FORMAT_ERROR);
  EXPECT_EQ(index.it, nullptr);

  Matrix x = gaussian(3, 8);
  x[2][5] = NAN;
  const rotaq_rows rows = view(x, 3);
  expect_failure(rotaq_index_add(nullptr, &rows, nullptr, nullptr), ROTAQ_INVALID_ARGUMENT,
                 "index");
  EXPECT_OK(rotaq_index_new(8, nullptr, &index.it));
  expect_failure(rotaq_index_add(index.it, &rows, nullptr, nullptr), ROTAQ_INVALID_ARGUMENT,
                 "row 2 has NaN");
  EXPECT_EQ(rotaq_index_size(index.it), 0);
  std::thread([] { EXPECT_STREQ(rotaq_last_error(), ""); }).join();
}

}  // namespace
}  // namespace rotaq::test
