// The C++ and C twins of the calls in native.py, which loads this file with ctypes.

#include <map>
#include <string>

#include "rotaq/index.h"
#include "rotaq/kv_cache.h"
#include "rotaq/rotaq.h"
#include "rotaq/runtime.h"

namespace {

using Call = std::function<void()>;
using CCall = std::function<rotaq_status()>;

// The same rows in a quantizer, an index and a cache of one head, through each interface.
struct Subjects {
  Subjects(const rotaq::Rows& rows, size_t batch, size_t tokens, const rotaq::IndexOptions& options)
      : some(rows.slice(0, batch)),
        quantizer(rows.dim, options.codec()),
        index(rows.dim, options),
        cache(1, rows.dim),
        codes(batch * quantizer.code_size()),
        floats(batch * rows.dim) {
    const rotaq::Heads past(rows.slice(0, tokens), 1, 0);
    quantizer.encode(some, codes);
    index.add(rows);
    cache.append(past, past);
    const rotaq_rows c_rows{rows.data, rows.count, rows.dim, 0, 0};
    const rotaq_heads c_past{{rows.data, tokens, rows.dim, 0, 0}, 1, 0};
    c_options.codec.method = static_cast<int>(options.method);
    c_options.codec.rotation = static_cast<int>(options.rotation);
    rotaq_quantizer_new(rows.dim, &c_options.codec, nullptr, &c_quantizer);
    rotaq_index_new(rows.dim, &c_options, &c_index);
    rotaq_index_add(c_index, &c_rows, nullptr, nullptr);
    rotaq_kv_new(1, rows.dim, nullptr, &c_cache);
    rotaq_kv_append(c_cache, &c_past, &c_past, nullptr);
    rotaq_quantizer_prepare(c_quantizer, &c_first, ROTAQ_IP, &c_query);
  }
  ~Subjects() {
    rotaq_query_free(c_query);
    rotaq_quantizer_free(c_quantizer);
    rotaq_index_free(c_index);
    rotaq_kv_free(c_cache);
  }

  rotaq::Rows some;
  rotaq::Quantizer quantizer;
  rotaq::Index index;
  rotaq::KVCache cache;
  rotaq::PreparedQuery query = quantizer.prepare(some.slice(0, 1));
  std::vector<uint8_t> codes;
  std::vector<float> floats;

  rotaq_index_options c_options = rotaq_index_defaults();
  rotaq_rows c_some{some.data, some.count, some.dim, 0, 0};
  rotaq_rows c_first{some.data, 1, some.dim, 0, 0};
  rotaq_heads c_queries{c_first, some.count, 0};
  rotaq_quantizer* c_quantizer = nullptr;
  rotaq_index* c_index = nullptr;
  rotaq_kv* c_cache = nullptr;
  rotaq_query* c_query = nullptr;

  const std::map<std::string, Call> cpp = {
      {"encode", [this] { quantizer.encode(some, codes); }},
      {"decode", [this] { quantizer.decode(codes, floats); }},
      {"score",
       [this] {
         query.score(codes, {floats.data(), some.count});
       }},
      {"search", [this] { (void)index.search(some, 10); }},
      {"add", [this] { rotaq::Index(some.dim, index.options()).add(some); }},
      {"attend",
       [this] {
         cache.attend({some.slice(0, 1), some.count, some.stride}, floats);
       }},
  };
  const std::map<std::string, CCall> c = {
      {"encode",
       [this] { return rotaq_quantizer_encode(c_quantizer, &c_some, codes.data(), codes.size()); }},
      {"decode",
       [this] {
         return rotaq_quantizer_decode(c_quantizer, codes.data(), codes.size(), floats.data(),
                                       floats.size());
       }},
      {"score",
       [this] {
         return rotaq_query_score(c_query, codes.data(), codes.size(), floats.data(), some.count);
       }},
      {"search",
       [this] {
         rotaq_results* results = nullptr;
         const rotaq_status status = rotaq_index_search(c_index, &c_some, 10, nullptr, &results);
         rotaq_results_free(results);
         return status;
       }},
      {"add",
       [this] {
         rotaq_index* fresh = nullptr;
         rotaq_index_new(some.dim, &c_options, &fresh);
         const rotaq_status status = rotaq_index_add(fresh, &c_some, nullptr, nullptr);
         rotaq_index_free(fresh);
         return status;
       }},
      {"attend",
       [this] {
         return rotaq_kv_attend(c_cache, &c_queries, nullptr, floats.data(), floats.size());
       }},
  };
};

std::unique_ptr<Subjects> subjects;

}  // namespace

extern "C" {

// Later calls take the first `batch` rows. The cache holds the first `tokens`.
void prepare(const float* rows, size_t count, size_t dim, size_t batch, size_t tokens,
             size_t threads, const char* method, const char* rotation) {
  rotaq::set_num_threads(threads);
  subjects =
      std::make_unique<Subjects>(rotaq::Rows(rows, count, dim), batch, tokens,
                                 rotaq::IndexOptions{.method = rotaq::parse_method(method),
                                                     .rotation = rotaq::parse_rotation(rotation)});
}

void repeat_in_cpp(const char* name, size_t times) {
  const Call& call = subjects->cpp.at(name);
  for (size_t i = 0; i < times; ++i) call();
}

void repeat_in_c(const char* name, size_t times) {
  const CCall& call = subjects->c.at(name);
  for (size_t i = 0; i < times; ++i) {
    if (call() != ROTAQ_OK) throw std::runtime_error(rotaq_last_error());
  }
}

}  // extern "C"
