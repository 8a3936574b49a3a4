#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <type_traits>
#include <unordered_set>
#include <vector>

#include "base/memory.h"
#include "base/portable.h"
#include "kv/page_codec.h"
#include "rotaq/kv_cache.h"

namespace rotaq::detail {

// What a cache's centred keys are multiplied by before they are encoded, and its queries divided
// by. Consecutive pages share one, so that a query is rotated once for all of them.
struct Balance {
  size_t first = 0;             // The position of the page that it was made for.
  std::vector<Bfloat> factors;  // By head and channel.
};

// A page that two caches share is never changed.
struct Page {
  Page(bool coded, size_t capacity, size_t head_bytes, size_t heads)
      : coded(coded), capacity(capacity), head_bytes(head_bytes) {
    bytes.resize(heads * head_bytes + page_slack(coded));
    std::memset(bytes.data(), 0, bytes.size());
  }

  [[nodiscard]] uint8_t* head(size_t index) { return bytes.data() + index * head_bytes; }
  [[nodiscard]] const uint8_t* head(size_t index) const {
    return bytes.data() + index * head_bytes;
  }

  bool coded;
  size_t capacity;  // Tokens; below kPageTokens only for the last of the `exact_first`.
  size_t head_bytes;
  Buffer<uint8_t> bytes;
  std::shared_ptr<const Balance> balance;
};

// A page in one cache, which uses its first `count` tokens.
template <class AnyPage>
struct SlotOf {
  std::shared_ptr<AnyPage> page;
  size_t first = 0;
  size_t count = 0;

  [[nodiscard]] size_t end() const { return first + count; }
};
using Slot = SlotOf<Page>;

// The scale of an exact vector whose largest magnitude is given, and the gain that makes its words.
struct WordScale {
  static constexpr float kLargest = 32767;

  constexpr explicit WordScale(float largest)
      : scale(largest < 1e-30F ? 0 : largest / kLargest),
        gain(largest < 1e-30F ? 0 : kLargest / largest) {}

  float scale;
  float gain;
};

// One head of an exact page.
template <class Byte>
struct ExactHead {
  template <class T>
  using Like = std::conditional_t<std::is_const_v<Byte>, const T, T>;

  ROTAQ_PORTABLE ExactHead(Byte* head, size_t capacity, size_t key_dim, size_t value_dim)
      : key_scales(reinterpret_cast<Like<float>*>(head)),
        value_scales(key_scales + capacity),
        keys{reinterpret_cast<Like<int16_t>*>(value_scales + capacity), capacity},
        values{keys[key_dim], value_dim} {}

  Like<float>* key_scales;
  Like<float>* value_scales;
  Strided<Like<int16_t>> keys;    // By channel and token.
  Strided<Like<int16_t>> values;  // By token and channel.
};

// The shape and the codecs of a cache's pages. Immutable.
class PageFormat {
 public:
  // Caches with equal arguments get the same object. Throws if an argument is out of range.
  static std::shared_ptr<const PageFormat> make(size_t heads, size_t key_dim, KVOptions options);
  PageFormat(size_t heads, size_t key_dim, const KVOptions& options);

  [[nodiscard]] size_t exact_head_bytes(size_t capacity) const {
    return round_up(capacity * (2 * sizeof(float) + (keys.dim() + values.dim()) * 2), 4);
  }
  [[nodiscard]] size_t values_at() const { return keys.page_bytes(); }
  [[nodiscard]] size_t mean_at() const { return values_at() + values.page_bytes(); }
  [[nodiscard]] size_t coded_head_bytes() const {
    return mean_at() + (options.center ? keys.dim() * sizeof(Bfloat) : 0);
  }
  // The tokens that an exact page at this position has room for.
  [[nodiscard]] size_t capacity_at(size_t position) const;

  [[nodiscard]] std::shared_ptr<Page> new_exact_page(size_t position) const;
  [[nodiscard]] std::shared_ptr<Page> new_coded_page() const;

  template <class AnyPage>
  [[nodiscard]] auto exact_head(AnyPage& page, size_t head) const {
    return ExactHead(page.head(head), page.capacity, keys.dim(), values.dim());
  }
  // Null unless the keys are centred.
  [[nodiscard]] const Bfloat* mean(const Page& page, size_t head) const {
    return options.center ? reinterpret_cast<const Bfloat*>(page.head(head) + mean_at()) : nullptr;
  }

  // Stores one token of one head in an exact page.
  void write(const float* key, const float* value, Page& page, size_t head, size_t token) const;
  // Reads one head of any page, to its capacity.
  void read_keys(const Page& page, size_t head, Strided<float> rows) const;
  void read_values(const Page& page, size_t head, Strided<float> rows) const;
  void read(const Page& page, size_t head, Strided<float> key_rows,
            Strided<float> value_rows) const {
    read_keys(page, head, key_rows);
    read_values(page, head, value_rows);
  }

  const size_t heads;
  const KVOptions options;
  const PageCodec keys;
  const PageCodec values;
};

// Adds up memory, where a shared object counts only if it is not among the `counted` yet.
struct Tally {
  template <class T>
  void add(const std::shared_ptr<T>& shared, size_t held) {
    if (counted.insert(shared.get()).second) bytes += sizeof(T) + held;
  }
  void add(const std::shared_ptr<const PageFormat>& format) {
    add(format, format->keys.bytes() + format->values.bytes());
  }
  void add(const std::shared_ptr<Page>& page) {
    add(page, page->bytes.size() + kCacheLine);
    if (page->balance) add(page->balance, page->balance->factors.size() * sizeof(Bfloat));
  }

  std::unordered_set<const void*>& counted;
  size_t bytes;
};

}  // namespace rotaq::detail
