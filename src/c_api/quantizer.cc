#include "rotaq/quantizer.h"

#include "c_api/boundary.h"

struct rotaq_quantizer : rotaq::Quantizer {};
struct rotaq_query : rotaq::PreparedQuery {};

namespace rotaq::detail::c_api {
extern "C" {

rotaq_status rotaq_quantizer_new(size_t dim, const rotaq_codec_options* options,
                                 const float* center, rotaq_quantizer** out) {
  return create(out, [&] {
    return Quantizer(dim, options != nullptr ? to_codec(*options) : CodecOptions{},
                     {center, center != nullptr ? dim : 0});
  });
}

void rotaq_quantizer_free(rotaq_quantizer* quantizer) { delete quantizer; }

size_t rotaq_quantizer_dim(const rotaq_quantizer* quantizer) {
  return quantizer != nullptr ? quantizer->dim() : 0;
}

size_t rotaq_quantizer_code_size(const rotaq_quantizer* quantizer) {
  return quantizer != nullptr ? quantizer->code_size() : 0;
}

rotaq_status rotaq_quantizer_encode(const rotaq_quantizer* quantizer, const rotaq_rows* rows,
                                    uint8_t* codes, size_t codes_length) {
  return guarded([&] {
    given(quantizer, "quantizer")
        .encode(to_rows(rows, "rows"), array(codes, codes_length, "codes"));
  });
}

rotaq_status rotaq_quantizer_decode(const rotaq_quantizer* quantizer, const uint8_t* codes,
                                    size_t codes_length, float* rows, size_t rows_length) {
  return guarded([&] {
    given(quantizer, "quantizer")
        .decode(array(codes, codes_length, "codes"), array(rows, rows_length, "rows"));
  });
}

rotaq_status rotaq_quantizer_inner_products(const rotaq_quantizer* quantizer,
                                            const rotaq_rows* queries, const uint8_t* codes,
                                            size_t codes_length, float* products,
                                            size_t products_length) {
  return guarded([&] {
    given(quantizer, "quantizer")
        .inner_products(to_rows(queries, "queries"), array(codes, codes_length, "codes"),
                        array(products, products_length, "products"));
  });
}

rotaq_status rotaq_quantizer_score_codes(const rotaq_quantizer* quantizer, const uint8_t* a,
                                         size_t a_length, const uint8_t* b, size_t b_length,
                                         int metric, float* scores, size_t scores_length) {
  return guarded([&] {
    given(quantizer, "quantizer")
        .score_codes(array(a, a_length, "a"), array(b, b_length, "b"), to_metric(metric),
                     array(scores, scores_length, "scores"));
  });
}

rotaq_status rotaq_quantizer_to_bytes(const rotaq_quantizer* quantizer, rotaq_bytes** out) {
  return serialize(quantizer, out);
}

rotaq_status rotaq_quantizer_from_bytes(const uint8_t* bytes, size_t size, rotaq_quantizer** out) {
  return create(out, [&] { return Quantizer::from_bytes(array(bytes, size, "bytes")); });
}

rotaq_status rotaq_quantizer_prepare(const rotaq_quantizer* quantizer, const rotaq_rows* query,
                                     int metric, rotaq_query** out) {
  return create(out, [&] {
    return given(quantizer, "quantizer").prepare(to_rows(query, "query"), to_metric(metric));
  });
}

void rotaq_query_free(rotaq_query* query) { delete query; }

rotaq_status rotaq_query_score(const rotaq_query* query, const uint8_t* codes, size_t codes_length,
                               float* scores, size_t count) {
  return guarded([&] {
    given(query, "query")
        .score(array(codes, codes_length, "codes"), array(scores, count, "scores"));
  });
}

rotaq_status rotaq_query_score_each(const rotaq_query* query, const uint8_t* const* codes,
                                    float* scores, size_t count) {
  return guarded([&] {
    given(query, "query").score(array(codes, count, "codes"), array(scores, count, "scores"));
  });
}

}  // extern "C"
}  // namespace rotaq::detail::c_api
