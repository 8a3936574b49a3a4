#include "backend.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <deque>
#include <utility>

#include "buffer.h"
#include "report.h"
#include "rotaq/runtime.h"

namespace rotaq::llama {
namespace {

using detail::require;

double width_from(const char* variable, double otherwise) {
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == '\0') return otherwise;
  const std::string_view text = value;
  double bits = 0;
  const char* end = std::from_chars(value, value + text.size(), bits).ptr;
  require(end == value + text.size() && bits >= 2 && bits <= 8, variable,
          " must be a number from 2 to 8, got '", text, "'");
  return bits;
}

bool is_view(const ggml_tensor& node) {
  return node.op == GGML_OP_NONE || node.op == GGML_OP_VIEW || node.op == GGML_OP_RESHAPE ||
         node.op == GGML_OP_PERMUTE || node.op == GGML_OP_TRANSPOSE;
}

// The cache tensor that the node reads or writes, if any. Throws unless a Layer can do the same.
const ggml_tensor* cache_used_by(const ggml_tensor& node) {
  if (is_view(node)) return nullptr;
  const auto* used = std::ranges::find_if(node.src, [](const ggml_tensor* source) {
    return source != nullptr && is_our_cache(*source);
  });
  if (used == std::end(node.src)) return nullptr;
  const ggml_tensor& cache = root_of(**used);
  require(cache.type == GGML_TYPE_F16, "its cache type is ", ggml_type_name(cache.type),
          "; leave -ctk and -ctv at f16, and set ROTAQ_KEY_BITS and ROTAQ_VALUE_BITS");
  require(node.op != GGML_OP_MUL_MAT, "it attends without flash attention; pass -fa on");
  const bool known =
      (node.op == GGML_OP_FLASH_ATTN_EXT && *used == node.src[1]) ||
      (node.op == GGML_OP_SET_ROWS && *used == node.src[2]) ||
      (node.op == GGML_OP_ROPE && node.view_src == &cache && side_of(cache) == Side::keys);
  require(known, "it uses ", cache.name, " outside attention, in ", ggml_op_name(node.op));
  return &cache;
}

template <class Body>
void each_cache_node(ggml_cgraph* graph, const Body& body) {
  for (ggml_tensor* node : std::span(ggml_graph_nodes(graph), ggml_graph_n_nodes(graph))) {
    if (cache_used_by(*node) != nullptr) body(*node);
  }
}

}  // namespace

// Turns a node into a custom one while it lives.
struct Backend::Step {
  Step(ggml_tensor& node, const ggml_tensor& custom) : node(node), original(node) {
    node.op = custom.op;
    std::ranges::copy(custom.op_params, node.op_params);
    node.extra = this;
  }
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  ~Step() { node = original; }

  ggml_tensor& node;
  const ggml_tensor original;
  Crew crew;
};

Backend::Backend()
    : custom_(ggml_custom_4d(context_.get(), GGML_TYPE_F32, 1, 1, 1, 1, nullptr, 0, enter,
                             GGML_N_TASKS_MAX, this)) {
  options_.key_bits = width_from("ROTAQ_KEY_BITS", options_.key_bits);
  options_.value_bits = width_from("ROTAQ_VALUE_BITS", options_.value_bits);
}

void Backend::preview(ggml_cgraph* graph) try {
  each_cache_node(graph, [&](const ggml_tensor& node) {
    if (node.op != GGML_OP_FLASH_ATTN_EXT) return;
    const AttentionNode attention(node);
    Layer::check(attention);
    bind_layer(attention, options_);
    layers_.insert(&root_of(attention.keys));
  });
} catch (const std::invalid_argument& reason) {
  const std::string message = detail::concat("cannot serve this context: ", reason.what());
  report(message);
  throw std::runtime_error("rotaq " + message);
}

ggml_status Backend::compute(ggml_cgraph* graph) noexcept {
  ggml_status status = GGML_STATUS_FAILED;
  const bool done = reporting_errors([&] {
    std::deque<Step> steps;
    each_cache_node(graph, [&](ggml_tensor& node) { steps.emplace_back(node, *custom_); });
    status = cpu_.compute(graph);
    masks_ = {};
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  });
  return done ? status : GGML_STATUS_FAILED;
}

void Backend::enter(ggml_tensor* node, int thread, int /*threads*/, void* backend) {
  auto& self = *static_cast<Backend*>(backend);
  Step& step = *static_cast<Step*>(node->extra);
  if (thread > 0 && step.original.op == GGML_OP_SET_ROWS) return;  // A mere copy.
  step.crew.join(
      thread, [&] { self.run(step.original); }, self.failure_);
}

void Backend::run(const ggml_tensor& node) {
  if (node.op == GGML_OP_SET_ROWS) {
    return layer_of(node).set_rows(side_of(node).value_or(Side::keys), node);
  }
  if (node.op == GGML_OP_ROPE) return layer_of(node).shift(node);
  const AttentionNode attention(node);
  Layer::check(attention);
  Layer& layer = layer_of(attention.keys);
  layer.attend(attention, masks_.seen_by(attention));
  if (std::exchange(announced_, true)) return;
  const KVOptions& options = layer.format().options;
  report("active in ", layers_.size(), " layers, with keys of ", options.key_bits,
         " bits and values of ", options.value_bits, " (", isa(), ")");
}

}  // namespace rotaq::llama
