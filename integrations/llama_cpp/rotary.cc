#include "rotary.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/check.h"
#include "cpu.h"

namespace rotaq::llama {

detail::Turn turn_of(const ggml_tensor& node, size_t dim, int64_t distance) {
  const auto size = static_cast<size_t>(node.ne[0]);
  const size_t first = node.view_offs / ggml_element_size(&node);
  detail::require(first + size <= dim && std::in_range<int32_t>(distance),
                  "the context shift is of an unknown kind");

  // One token, with a unit vector in each head.
  const ggml_context_ptr context = small_context(2 * size * size * sizeof(float));
  ggml_tensor* units = ggml_new_tensor_2d(context.get(), GGML_TYPE_F32, node.ne[0], node.ne[0]);
  auto* ones = static_cast<float*>(units->data);
  for (size_t i = 0; i < size * size; ++i) ones[i] = i % (size + 1) == 0 ? 1 : 0;
  ggml_tensor* position = ggml_new_tensor_1d(context.get(), GGML_TYPE_I32, 1);
  *static_cast<int32_t*>(position->data) = static_cast<int32_t>(distance);
  ggml_tensor* result = ggml_rope(context.get(), units, position, 0, 0);
  std::ranges::copy(node.op_params, result->op_params);
  if (const ggml_tensor* factors = node.src[2]) {
    result->src[2] = ggml_new_tensor_1d(context.get(), factors->type, 0);
    *result->src[2] = *factors;
    result->src[2]->op = GGML_OP_NONE;  // Its values are there already.
    std::ranges::fill(result->src[2]->src, nullptr);
  }
  Cpu(1).compute(context.get(), result);

  detail::Turn turn{distance, std::vector<detail::Turn::Channel>(dim)};
  const auto* turned = static_cast<const float*>(result->data);
  for (size_t to = 0; to < size; ++to) {
    detail::Turn::Channel& channel = turn.channels[first + to];
    channel.own = turned[to * size + to];
    for (size_t from = 0; from < size; ++from) {
      if (from == to || turned[from * size + to] == 0) continue;
      detail::require(channel.other == 0, "the context shift mixes more than two channels");
      channel.other = turned[from * size + to];
      channel.partner = first + from;
    }
  }
  return turn;
}

}  // namespace rotaq::llama
