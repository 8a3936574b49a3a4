#include "rotaq/index.h"

#include <string>

#include "c_api/boundary.h"

struct rotaq_index : rotaq::Index {};

namespace rotaq::detail::c_api {
namespace {

Keys to_keys(const rotaq_keys* keys, const char* name) {
  if (keys == nullptr) return {};
  require(keys->integers == nullptr || keys->strings == nullptr, name,
          " must have integers or strings, not both");
  if (keys->strings == nullptr) {
    const auto integers = array(keys->integers, keys->count, name);
    return std::vector(integers.begin(), integers.end());
  }
  std::vector<std::string> strings;
  strings.reserve(keys->count);
  for (size_t i = 0; i < keys->count; ++i) {
    const char* text = &given(keys->strings[i], "a string key");
    strings.push_back(keys->lengths != nullptr ? std::string(text, keys->lengths[i]) : text);
  }
  return strings;
}

Key to_key(const rotaq_keys* key, const char* name) {
  const size_t count = given(key, name).count;
  require(count == 1, name, " must be one key, got ", count);
  const Keys keys = to_keys(key, name);
  if (key->strings != nullptr) return std::get<std::vector<std::string>>(keys)[0];
  return key->integers[0];
}

// Keys, with C's view of them.
class OwnedKeys : public rotaq_keys {
 public:
  explicit OwnedKeys(Keys keys) : rotaq_keys{}, keys_(std::move(keys)) {
    if (const auto* numbers = std::get_if<std::vector<int64_t>>(&keys_)) {
      count = numbers->size();
      integers = numbers->data();
    } else if (const auto* texts = std::get_if<std::vector<std::string>>(&keys_)) {
      for (const std::string& text : *texts) {
        starts_.push_back(text.c_str());
        lengths_.push_back(text.size());
      }
      count = texts->size();
      strings = starts_.data();
      lengths = lengths_.data();
    }
  }
  OwnedKeys(const OwnedKeys&) = delete;
  OwnedKeys& operator=(const OwnedKeys&) = delete;

 private:
  Keys keys_;
  std::vector<const char*> starts_;
  std::vector<size_t> lengths_;
};

class OwnedResults : public rotaq_results {
 public:
  explicit OwnedResults(Results results)
      : rotaq_results{}, results_(std::move(results)), ids_(std::move(results_.ids)) {
    offsets = results_.offsets.data();
    scores = results_.scores.data();
    ids = {ids_.count, ids_.integers, ids_.strings, ids_.lengths};
  }

 private:
  Results results_;
  OwnedKeys ids_;
};

SearchOptions to_search(const rotaq_search_options* options) {
  if (options == nullptr) return {};
  SearchOptions result{.allow = to_keys(options->allow, "allow"),
                       .effort = options->effort,
                       .exhaustive = options->exhaustive};
  if (options->label != nullptr) result.label = to_key(options->label, "label");
  require(options->rerank == nullptr || options->fetch == nullptr,
          "give rerank or fetch, not both");
  if (options->rerank != nullptr) result.rerank = to_rows(options->rerank, "rerank");
  if (options->fetch != nullptr) {
    result.rerank = [options](const Keys& ids) {
      const OwnedKeys wanted(ids);
      rotaq_rows rows{};
      require(options->fetch(options->context, &wanted, &rows), "fetch returned false");
      return to_rows(&rows, "rows");
    };
  }
  return result;
}

// Sets *out to what `find(index, queries, options)` returns.
template <class Find>
rotaq_status answer(const rotaq_index* index, const rotaq_rows* queries,
                    const rotaq_search_options* options, rotaq_results** out, const Find& find) {
  return guarded([&] {
    rotaq_results*& results = given(out, "out");
    results = new OwnedResults(
        find(given(index, "index"), to_rows(queries, "queries"), to_search(options)));
  });
}

void report(size_t count, size_t* out) {
  if (out != nullptr) *out = count;
}

}  // namespace

extern "C" {

rotaq_index_options rotaq_index_defaults() {
  const IndexOptions usual;
  return {rotaq_codec_defaults(), static_cast<int>(usual.metric), usual.center};
}

rotaq_search_options rotaq_search_defaults() {
  rotaq_search_options options{};
  options.effort = SearchOptions().effort;
  return options;
}

void rotaq_results_free(rotaq_results* results) { delete static_cast<OwnedResults*>(results); }

void rotaq_keys_free(rotaq_keys* keys) { delete static_cast<OwnedKeys*>(keys); }

rotaq_status rotaq_index_new(size_t dim, const rotaq_index_options* options, rotaq_index** out) {
  return create(out, [&] {
    if (options == nullptr) return Index(dim);
    const CodecOptions codec = to_codec(options->codec);
    return Index(dim, {codec.bits, to_metric(options->metric), codec.method, codec.rotation,
                       codec.seed, options->center, codec.outliers});
  });
}

void rotaq_index_free(rotaq_index* index) { delete index; }

size_t rotaq_index_dim(const rotaq_index* index) { return index != nullptr ? index->dim() : 0; }

size_t rotaq_index_size(const rotaq_index* index) { return index != nullptr ? index->size() : 0; }

size_t rotaq_index_nbytes(const rotaq_index* index) {
  return index != nullptr ? index->nbytes() : 0;
}

rotaq_status rotaq_index_add(rotaq_index* index, const rotaq_rows* rows, const rotaq_keys* ids,
                             const rotaq_keys* labels) {
  return guarded([&] {
    given(index, "index")
        .add(to_rows(rows, "rows"), to_keys(ids, "ids"), to_keys(labels, "labels"));
  });
}

rotaq_status rotaq_index_upsert(rotaq_index* index, const rotaq_rows* rows, const rotaq_keys* ids,
                                const rotaq_keys* labels) {
  return guarded([&] {
    given(index, "index")
        .upsert(to_rows(rows, "rows"), to_keys(&given(ids, "ids"), "ids"),
                to_keys(labels, "labels"));
  });
}

rotaq_status rotaq_index_remove(rotaq_index* index, const rotaq_keys* ids, size_t* removed) {
  return guarded(
      [&] { report(given(index, "index").remove(to_keys(&given(ids, "ids"), "ids")), removed); });
}

rotaq_status rotaq_index_remove_label(rotaq_index* index, const rotaq_keys* label,
                                      size_t* removed) {
  return guarded(
      [&] { report(given(index, "index").remove_label(to_key(label, "label")), removed); });
}

rotaq_status rotaq_index_merge(rotaq_index* index, const rotaq_index* other) {
  return guarded([&] { given(index, "index").merge(given(other, "other")); });
}

rotaq_status rotaq_index_search(const rotaq_index* index, const rotaq_rows* queries, size_t k,
                                const rotaq_search_options* options, rotaq_results** out) {
  return answer(index, queries, options, out,
                [&](const Index& searched, const Rows& rows, const SearchOptions& how) {
                  return searched.search(rows, k, how);
                });
}

rotaq_status rotaq_index_range_search(const rotaq_index* index, const rotaq_rows* queries,
                                      float threshold, const rotaq_search_options* options,
                                      rotaq_results** out) {
  return answer(index, queries, options, out,
                [&](const Index& searched, const Rows& rows, const SearchOptions& how) {
                  return searched.range_search(rows, threshold, how);
                });
}

rotaq_status rotaq_index_contains(const rotaq_index* index, const rotaq_keys* id, bool* found) {
  return guarded([&] { given(found, "found") = given(index, "index").contains(to_key(id, "id")); });
}

rotaq_status rotaq_index_ids(const rotaq_index* index, rotaq_keys** out) {
  return guarded([&] {
    rotaq_keys*& ids = given(out, "out");
    ids = new OwnedKeys(given(index, "index").ids());
  });
}

rotaq_status rotaq_index_reconstruct(const rotaq_index* index, const rotaq_keys* ids, float* rows,
                                     size_t rows_length) {
  return guarded([&] {
    given(index, "index")
        .reconstruct(to_keys(&given(ids, "ids"), "ids"), array(rows, rows_length, "rows"));
  });
}

rotaq_status rotaq_index_save(const rotaq_index* index, const char* path, bool overwrite) {
  return guarded([&] { given(index, "index").save(to_path(path), overwrite); });
}

rotaq_status rotaq_index_load(const char* path, bool mmap, rotaq_index** out) {
  return create(out, [&] { return Index::load(to_path(path), mmap); });
}

rotaq_status rotaq_index_verify(const rotaq_index* index) {
  return guarded([&] { given(index, "index").verify(); });
}

rotaq_status rotaq_index_to_bytes(const rotaq_index* index, rotaq_bytes** out) {
  return serialize(index, out);
}

rotaq_status rotaq_index_from_bytes(const uint8_t* bytes, size_t size, rotaq_index** out) {
  return create(out, [&] { return Index::from_bytes(array(bytes, size, "bytes")); });
}

}  // extern "C"
}  // namespace rotaq::detail::c_api
