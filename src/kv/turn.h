#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace rotaq::detail {

// What a model's rotary embedding does to a key that moves by `distance` positions: each channel
// mixes with its partner. Stored keys are not turned. Their queries are turned back instead, so
// moving a token adds no error.
struct Turn {
  struct Channel {
    float own = 1;
    float other = 0;
    size_t partner = 0;
  };

  void turn_key(const float* key, float* out) const {
    for (size_t i = 0; i < channels.size(); ++i) {
      out[i] = channels[i].own * key[i] + channels[i].other * key[channels[i].partner];
    }
  }
  // The transpose: <out, key> is <query, turned key>.
  void turn_query(const float* query, float* out) const {
    for (size_t i = 0; i < channels.size(); ++i) out[i] = channels[i].own * query[i];
    for (size_t i = 0; i < channels.size(); ++i) {
      out[channels[i].partner] += channels[i].other * query[i];
    }
  }

  int64_t distance = 0;
  std::vector<Channel> channels;
};

}  // namespace rotaq::detail
