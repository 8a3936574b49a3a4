#include "rotaq/kv_cache.h"

#include "c_api/boundary.h"

struct rotaq_kv : rotaq::KVCache {};

namespace rotaq::detail::c_api {
namespace {

// C has no optional values, so zero stands for none.
template <class T>
std::optional<T> unless_zero(T value) {
  return value != 0 ? std::optional(value) : std::nullopt;
}

Heads to_heads(const rotaq_heads* heads, const char* name) {
  const rotaq_heads& view = given(heads, name);
  const Rows first = to_rows(&view.first, name);
  const ptrdiff_t packed = first.stride * static_cast<ptrdiff_t>(first.count);
  return {first, view.heads, unless_zero(view.stride).value_or(packed)};
}

AttentionOptions to_attention(const rotaq_attention_options* options, const Heads& queries) {
  if (options == nullptr) return {};
  AttentionOptions result{.scale = unless_zero(options->scale),
                          .causal = !options->non_causal,
                          .window = unless_zero(options->window),
                          .softcap = unless_zero(options->softcap)};
  if (options->sinks != nullptr) result.sinks = {options->sinks, queries.heads};
  if (options->mask != nullptr) result.mask = to_rows(options->mask, "mask");
  return result;
}

}  // namespace

extern "C" {

rotaq_kv_options rotaq_kv_defaults() {
  const KVOptions usual;
  return {.key_bits = usual.key_bits,
          .value_bits = usual.value_bits,
          .method = static_cast<int>(usual.method),
          .rotation = static_cast<int>(usual.rotation),
          .seed = usual.seed,
          .center = usual.center,
          .balance = usual.balance,
          .exact_first = usual.exact_first,
          .exact_recent = usual.exact_recent,
          .value_dim = 0};
}

rotaq_status rotaq_kv_new(size_t kv_heads, size_t head_dim, const rotaq_kv_options* options,
                          rotaq_kv** out) {
  return create(out, [&] {
    if (options == nullptr) return KVCache(kv_heads, head_dim);
    return KVCache(kv_heads, head_dim,
                   {.key_bits = options->key_bits,
                    .value_bits = options->value_bits,
                    .method = to_method(options->method),
                    .rotation = to_rotation(options->rotation),
                    .seed = options->seed,
                    .center = options->center,
                    .balance = options->balance,
                    .exact_first = options->exact_first,
                    .exact_recent = options->exact_recent,
                    .value_dim = unless_zero(options->value_dim)});
  });
}

rotaq_status rotaq_kv_copy(const rotaq_kv* cache, rotaq_kv** out) {
  return create(out, [&] { return KVCache(given<const KVCache>(cache, "cache")); });
}

void rotaq_kv_free(rotaq_kv* cache) { delete cache; }

size_t rotaq_kv_size(const rotaq_kv* cache) { return cache != nullptr ? cache->size() : 0; }

size_t rotaq_kv_nbytes(const rotaq_kv* cache) { return cache != nullptr ? cache->nbytes() : 0; }

rotaq_status rotaq_kv_append(rotaq_kv* cache, const rotaq_heads* keys, const rotaq_heads* values,
                             const rotaq_heads* queries) {
  return guarded([&] {
    given(cache, "cache")
        .append(to_heads(keys, "keys"), to_heads(values, "values"),
                queries != nullptr ? std::optional(to_heads(queries, "queries")) : std::nullopt);
  });
}

rotaq_status rotaq_kv_attend(const rotaq_kv* cache, const rotaq_heads* queries,
                             const rotaq_attention_options* options, float* out,
                             size_t out_length) {
  return guarded([&] {
    const Heads asking = to_heads(queries, "queries");
    given(cache, "cache")
        .attend(asking, array(out, out_length, "out"), to_attention(options, asking));
  });
}

rotaq_status rotaq_kv_extend(rotaq_kv* cache, const rotaq_heads* queries, const rotaq_heads* keys,
                             const rotaq_heads* values, const rotaq_attention_options* options,
                             float* out, size_t out_length) {
  return guarded([&] {
    const Heads asking = to_heads(queries, "queries");
    given(cache, "cache")
        .extend(asking, to_heads(keys, "keys"), to_heads(values, "values"),
                array(out, out_length, "out"), to_attention(options, asking));
  });
}

rotaq_status rotaq_kv_crop(rotaq_kv* cache, size_t tokens) {
  return guarded([&] { given(cache, "cache").crop(tokens); });
}

rotaq_status rotaq_kv_forget(rotaq_kv* cache, size_t position) {
  return guarded([&] { given(cache, "cache").forget(position); });
}

rotaq_status rotaq_kv_reset(rotaq_kv* cache) {
  return guarded([&] { given(cache, "cache").reset(); });
}

rotaq_status rotaq_kv_save(const rotaq_kv* cache, const char* path) {
  return guarded([&] { given(cache, "cache").save(to_path(path)); });
}

rotaq_status rotaq_kv_load(const char* path, rotaq_kv** out) {
  return create(out, [&] { return KVCache::load(to_path(path)); });
}

rotaq_status rotaq_kv_to_bytes(const rotaq_kv* cache, rotaq_bytes** out) {
  return serialize(cache, out);
}

rotaq_status rotaq_kv_from_bytes(const uint8_t* bytes, size_t size, rotaq_kv** out) {
  return create(out, [&] { return KVCache::from_bytes(array(bytes, size, "bytes")); });
}

}  // extern "C"
}  // namespace rotaq::detail::c_api
