#pragma once

#include <ggml.h>

#include <cstring>
#include <optional>
#include <string_view>

#include "base/bytes.h"
#include "kv/page_codec.h"

namespace rotaq::llama {

// The tensor whose memory this one is a view of, or itself.
inline const ggml_tensor& root_of(const ggml_tensor& tensor) {
  return tensor.view_src != nullptr ? *tensor.view_src : tensor;
}

// Whether it is a view of what llama.cpp keeps between steps: keys, values or a recurrent state.
inline bool is_state(const ggml_tensor& tensor) {
  return std::strncmp(root_of(tensor).name, "cache_", 6) == 0 && root_of(tensor).op == GGML_OP_NONE;
}

// The keys of layer 3 are named cache_k_l3, perhaps with a word before the k. They have the shape
// (heads x channels, cells, streams).
inline std::optional<detail::Side> side_of(const ggml_tensor& tensor) {
  if (!is_state(tensor)) return {};
  const std::string_view name = root_of(tensor).name;
  const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  if (stem.ends_with("k_l")) return detail::Side::keys;
  if (stem.ends_with("v_l")) return detail::Side::values;
  return {};
}

inline float float_parameter(const ggml_tensor& node, size_t index) {
  return detail::load_unaligned<float>(&node.op_params[index]);
}

// The operands of a FLASH_ATTN_EXT node. Its slices are its last axis.
struct AttentionNode {
  explicit AttentionNode(const ggml_tensor& node)
      : out(node),
        queries(*node.src[0]),
        keys(*node.src[1]),
        values(*node.src[2]),
        mask(node.src[3]),
        sinks(node.src[4]),
        cells(node.src[5]),
        scale(float_parameter(node, 0)),
        max_bias(float_parameter(node, 1)),
        softcap(float_parameter(node, 2)) {}

  const ggml_tensor& out;      // (channels, query heads, tokens, slices)
  const ggml_tensor& queries;  // (channels, tokens, query heads, slices)
  const ggml_tensor& keys;     // (channels, cells, heads, a stream for each slice or one for all)
  const ggml_tensor& values;
  const ggml_tensor* mask;  // (columns, tokens, 1, slices)
  const ggml_tensor* sinks;
  const ggml_tensor* cells;  // (columns, slices): each column's cell. Without it, its own number.
  float scale;
  float max_bias;
  float softcap;
};

}  // namespace rotaq::llama
