#pragma once

#include <span>

#include "kv/input.h"
#include "kv/sequence.h"

namespace rotaq::detail {

// KVCache::attend, with all its checks. It runs on the library's threads.
void attend(const Sequence& sequence, const Input& queries, const AttentionOptions& options,
            std::span<float> out);

}  // namespace rotaq::detail
