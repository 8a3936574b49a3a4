#pragma once

#include <cstddef>
#include <memory>

#include "layer.h"
#include "tables.h"

// The device's memory. It is ordinary memory, but for the key and value tensors: theirs is never
// touched, and so never resident, and a Layer answers for it.

namespace rotaq::llama {

// Not a host's type, or ggml would copy the cache's tensors without asking.
ggml_backend_buffer_type_t buffer_type();

bool is_ours(const ggml_tensor& tensor);
// Whether it is a view of keys or values that the plug-in holds.
inline bool is_our_cache(const ggml_tensor& tensor) { return is_ours(tensor) && side_of(tensor); }

// Gives the node's keys and values a Layer, unless they have one or are only being measured.
void bind_layer(const AttentionNode& node, const KVOptions& options);
// Throws if the tensor has none.
Layer& layer_of(const ggml_tensor& tensor);

// How many threads save and restore rows: those that llama.cpp last computed with.
void set_transfer_threads(int threads);
// The memory of all layers in the process. No other call may be running.
size_t total_cache_bytes();

}  // namespace rotaq::llama
