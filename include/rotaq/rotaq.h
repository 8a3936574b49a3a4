#ifndef ROTAQ_ROTAQ_H_
#define ROTAQ_ROTAQ_H_

// The C API. Each function does what the C++ method of the same name does, and the C++ headers
// beside this one give its contract.
//
// A function that can fail returns a status. On failure it has changed nothing, and
// rotaq_last_error() says why. An output array comes with its length in elements, which must be
// exactly that of the result. Null options mean the defaults. Paths are UTF-8. Every _free
// function accepts null.

// NOLINTBEGIN(modernize-deprecated-headers): this header is C.
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
// NOLINTEND(modernize-deprecated-headers)

#ifdef __cplusplus
extern "C" {
#endif

typedef enum rotaq_status {
  ROTAQ_OK = 0,
  ROTAQ_INVALID_ARGUMENT = 1,
  ROTAQ_FORMAT_ERROR = 2,  ///< Stored bytes are damaged, truncated, or not ours.
  ROTAQ_IO_ERROR = 3,      ///< errno holds the reason.
  ROTAQ_OUT_OF_MEMORY = 4,
  ROTAQ_INTERNAL_ERROR = 5,
} rotaq_status;

/// The message of this thread's last failure. It lasts until the thread's next failure.
const char* rotaq_last_error(void);
const char* rotaq_version(void);
rotaq_status rotaq_set_num_threads(size_t count);
size_t rotaq_num_threads(void);

// ---- Values that all parts share ----

enum { ROTAQ_FLOAT32, ROTAQ_FLOAT16, ROTAQ_BFLOAT16, ROTAQ_FLOAT64, ROTAQ_INT8, ROTAQ_UINT8 };
enum { ROTAQ_TRELLIS, ROTAQ_UNBIASED, ROTAQ_MSE, ROTAQ_PROD };
enum { ROTAQ_HADAMARD, ROTAQ_DENSE, ROTAQ_PADDED_HADAMARD, ROTAQ_ROTOR };
enum { ROTAQ_COSINE, ROTAQ_IP, ROTAQ_L2 };

/// The caller's `count` x `dim` matrix. Fields left at zero mean float32, row after row.
typedef struct rotaq_rows {
  const void* data;
  size_t count;
  size_t dim;
  int type;
  ptrdiff_t stride;  ///< Bytes from one row to the next.
} rotaq_rows;

/// Ids or labels: either `integers` or `strings`. Without `lengths`, strings end at a zero byte.
typedef struct rotaq_keys {
  size_t count;
  const int64_t* integers;
  const char* const* strings;
  const size_t* lengths;
} rotaq_keys;

/// Bytes that the library allocated.
typedef struct rotaq_bytes {
  const uint8_t* data;
  size_t size;
} rotaq_bytes;
void rotaq_bytes_free(rotaq_bytes* bytes);

typedef struct rotaq_codec_options {
  double bits;
  int method;
  int rotation;
  uint64_t seed;
  const uint32_t* outliers;
  size_t outlier_count;
} rotaq_codec_options;
rotaq_codec_options rotaq_codec_defaults(void);

// ---- Quantizer ----

typedef struct rotaq_quantizer rotaq_quantizer;
typedef struct rotaq_query rotaq_query;

/// `center` is null, or has `dim` values.
rotaq_status rotaq_quantizer_new(size_t dim, const rotaq_codec_options* options,
                                 const float* center, rotaq_quantizer** out);
void rotaq_quantizer_free(rotaq_quantizer* quantizer);
/// Like every function that returns a size, these give 0 for a null handle.
size_t rotaq_quantizer_dim(const rotaq_quantizer* quantizer);
size_t rotaq_quantizer_code_size(const rotaq_quantizer* quantizer);

rotaq_status rotaq_quantizer_encode(const rotaq_quantizer* quantizer, const rotaq_rows* rows,
                                    uint8_t* codes, size_t codes_length);
rotaq_status rotaq_quantizer_decode(const rotaq_quantizer* quantizer, const uint8_t* codes,
                                    size_t codes_length, float* rows, size_t rows_length);
rotaq_status rotaq_quantizer_inner_products(const rotaq_quantizer* quantizer,
                                            const rotaq_rows* queries, const uint8_t* codes,
                                            size_t codes_length, float* products,
                                            size_t products_length);
rotaq_status rotaq_quantizer_score_codes(const rotaq_quantizer* quantizer, const uint8_t* a,
                                         size_t a_length, const uint8_t* b, size_t b_length,
                                         int metric, float* scores, size_t scores_length);
rotaq_status rotaq_quantizer_to_bytes(const rotaq_quantizer* quantizer, rotaq_bytes** out);
rotaq_status rotaq_quantizer_from_bytes(const uint8_t* bytes, size_t size, rotaq_quantizer** out);

/// The prepared query may outlive its quantizer.
rotaq_status rotaq_quantizer_prepare(const rotaq_quantizer* quantizer, const rotaq_rows* query,
                                     int metric, rotaq_query** out);
void rotaq_query_free(rotaq_query* query);
rotaq_status rotaq_query_score(const rotaq_query* query, const uint8_t* codes, size_t codes_length,
                               float* scores, size_t count);
/// The same for `count` codes that lie apart.
rotaq_status rotaq_query_score_each(const rotaq_query* query, const uint8_t* const* codes,
                                    float* scores, size_t count);

// ---- Index ----

typedef struct rotaq_index rotaq_index;

typedef struct rotaq_index_options {
  rotaq_codec_options codec;
  int metric;
  bool center;
} rotaq_index_options;
rotaq_index_options rotaq_index_defaults(void);

typedef struct rotaq_search_options {
  const rotaq_keys* allow;
  const rotaq_keys* label;   ///< One key.
  const rotaq_rows* rerank;  ///< Full vectors, of which row i has the id i.
  /// Instead of `rerank`: points `rows` at the full vectors of `ids`, or returns false to fail.
  bool (*fetch)(void* context, const rotaq_keys* ids, rotaq_rows* rows);
  void* context;
  double effort;
  bool exhaustive;
} rotaq_search_options;
rotaq_search_options rotaq_search_defaults(void);

/// The matches of query q are entries offsets[q] to offsets[q + 1] - 1, best first.
typedef struct rotaq_results {
  const size_t* offsets;
  const float* scores;
  rotaq_keys ids;
} rotaq_results;
void rotaq_results_free(rotaq_results* results);

rotaq_status rotaq_index_new(size_t dim, const rotaq_index_options* options, rotaq_index** out);
void rotaq_index_free(rotaq_index* index);
size_t rotaq_index_dim(const rotaq_index* index);
size_t rotaq_index_size(const rotaq_index* index);
size_t rotaq_index_nbytes(const rotaq_index* index);

/// `labels` may be null, and so may the `ids` of an add.
rotaq_status rotaq_index_add(rotaq_index* index, const rotaq_rows* rows, const rotaq_keys* ids,
                             const rotaq_keys* labels);
rotaq_status rotaq_index_upsert(rotaq_index* index, const rotaq_rows* rows, const rotaq_keys* ids,
                                const rotaq_keys* labels);
/// `removed` may be null.
rotaq_status rotaq_index_remove(rotaq_index* index, const rotaq_keys* ids, size_t* removed);
rotaq_status rotaq_index_remove_label(rotaq_index* index, const rotaq_keys* label, size_t* removed);
rotaq_status rotaq_index_merge(rotaq_index* index, const rotaq_index* other);

rotaq_status rotaq_index_search(const rotaq_index* index, const rotaq_rows* queries, size_t k,
                                const rotaq_search_options* options, rotaq_results** out);
rotaq_status rotaq_index_range_search(const rotaq_index* index, const rotaq_rows* queries,
                                      float threshold, const rotaq_search_options* options,
                                      rotaq_results** out);
/// `id` is one key.
rotaq_status rotaq_index_contains(const rotaq_index* index, const rotaq_keys* id, bool* found);
/// Free the result with rotaq_keys_free.
rotaq_status rotaq_index_ids(const rotaq_index* index, rotaq_keys** out);
void rotaq_keys_free(rotaq_keys* keys);
rotaq_status rotaq_index_reconstruct(const rotaq_index* index, const rotaq_keys* ids, float* rows,
                                     size_t rows_length);

rotaq_status rotaq_index_save(const rotaq_index* index, const char* path, bool overwrite);
rotaq_status rotaq_index_load(const char* path, bool mmap, rotaq_index** out);
rotaq_status rotaq_index_verify(const rotaq_index* index);
rotaq_status rotaq_index_to_bytes(const rotaq_index* index, rotaq_bytes** out);
rotaq_status rotaq_index_from_bytes(const uint8_t* bytes, size_t size, rotaq_index** out);

// ---- KV cache ----

typedef struct rotaq_kv rotaq_kv;

/// The caller's `heads` x tokens x dim array. A stride of zero means head after head.
typedef struct rotaq_heads {
  rotaq_rows first;  ///< The tokens of head 0.
  size_t heads;
  ptrdiff_t stride;  ///< Bytes from one head to the next.
} rotaq_heads;

typedef struct rotaq_kv_options {
  double key_bits;
  double value_bits;
  int method;
  int rotation;
  uint64_t seed;
  bool center;
  bool balance;
  size_t exact_first;
  size_t exact_recent;
  size_t value_dim;  ///< Zero means that of a key.
} rotaq_kv_options;
rotaq_kv_options rotaq_kv_defaults(void);

/// All zero is ordinary causal attention.
typedef struct rotaq_attention_options {
  float scale;  ///< Zero means 1 / sqrt(head_dim).
  bool non_causal;
  size_t window;
  float softcap;
  const float* sinks;  ///< One for each query head.
  const rotaq_rows* mask;
} rotaq_attention_options;

rotaq_status rotaq_kv_new(size_t kv_heads, size_t head_dim, const rotaq_kv_options* options,
                          rotaq_kv** out);
rotaq_status rotaq_kv_copy(const rotaq_kv* cache, rotaq_kv** out);
void rotaq_kv_free(rotaq_kv* cache);
size_t rotaq_kv_size(const rotaq_kv* cache);
size_t rotaq_kv_nbytes(const rotaq_kv* cache);

/// `queries` may be null.
rotaq_status rotaq_kv_append(rotaq_kv* cache, const rotaq_heads* keys, const rotaq_heads* values,
                             const rotaq_heads* queries);
rotaq_status rotaq_kv_attend(const rotaq_kv* cache, const rotaq_heads* queries,
                             const rotaq_attention_options* options, float* out, size_t out_length);
rotaq_status rotaq_kv_extend(rotaq_kv* cache, const rotaq_heads* queries, const rotaq_heads* keys,
                             const rotaq_heads* values, const rotaq_attention_options* options,
                             float* out, size_t out_length);
rotaq_status rotaq_kv_crop(rotaq_kv* cache, size_t tokens);
rotaq_status rotaq_kv_forget(rotaq_kv* cache, size_t position);
rotaq_status rotaq_kv_reset(rotaq_kv* cache);

rotaq_status rotaq_kv_save(const rotaq_kv* cache, const char* path);
rotaq_status rotaq_kv_load(const char* path, rotaq_kv** out);
rotaq_status rotaq_kv_to_bytes(const rotaq_kv* cache, rotaq_bytes** out);
rotaq_status rotaq_kv_from_bytes(const uint8_t* bytes, size_t size, rotaq_kv** out);

#ifdef __cplusplus
}
#endif

#endif  // ROTAQ_ROTAQ_H_
