#pragma once

#include <cstddef>
#include <string_view>

#include "rotaq/kv_cache.h"

namespace rotaq::detail {

// A caller's keys, values or queries, with the words for errors about them.
struct Input {
  Heads array;
  std::string_view operation;
  std::string_view noun;
  size_t skipped = 0;  // The caller's tokens before those of `array`.

  [[nodiscard]] size_t tokens() const { return array.tokens(); }
  [[nodiscard]] Input slice(size_t token, size_t count) const {
    return {array.slice(token, count), operation, noun, skipped + token};
  }

  void check_shape(size_t heads, size_t count, size_t dim) const;
  // The same for queries, whose heads may be any multiple of `kv_heads`.
  void check_grouped_shape(size_t kv_heads, size_t count, size_t dim) const;
  // Reads one vector, times `gain`. Throws if it is not finite, or too long.
  void read(size_t head, size_t token, float* out, float gain = 1) const;
};

}  // namespace rotaq::detail
