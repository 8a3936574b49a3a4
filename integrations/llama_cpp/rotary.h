#pragma once

#include <ggml.h>

#include <cstdint>

#include "kv/turn.h"

namespace rotaq::llama {

// What a ROPE node on a view of the keys, which have `dim` channels, does to a token at `distance`.
// ggml itself is asked, so every kind and scaling of the embedding comes out as it would there.
detail::Turn turn_of(const ggml_tensor& node, size_t dim, int64_t distance);

}  // namespace rotaq::llama
