#include "kv/page.h"

#include <algorithm>
#include <array>

#include "base/check.h"
#include "simd/floats.h"

namespace rotaq::detail {
namespace {

constexpr size_t kMaxExactTokens = size_t{1} << 40;

void check_options(size_t heads, size_t key_dim, const KVOptions& options) {
  const auto check = [](auto value, auto least, auto most, const char* what) {
    require(value >= least && value <= most, "KVCache: ", what, " must be from ", least, " to ",
            most, ", got ", value);
  };
  check(heads, 1U, kMaxHeads, "kv_heads");
  check(key_dim, 1U, kMaxHeadDim, "head_dim");
  check(options.value_dim.value_or(key_dim), 1U, kMaxHeadDim, "value_dim");
  check(options.key_bits, 2, 8, "key_bits");
  check(options.value_bits, 2, 8, "value_bits");
  check(options.exact_first, 0U, kMaxExactTokens, "exact_first");
  check(options.exact_recent, 0U, kMaxExactTokens, "exact_recent");
}

CodecOptions codec_options(double bits, const KVOptions& options) {
  return {bits, options.method, options.rotation, options.seed};
}

// Returns the scale. With 15 bits below the largest channel, a small one keeps its detail beside a
// large offset, which bfloat16 would lose; and nothing overflows, as float16 would.
float to_words(const float* values, size_t count, int16_t* words) {
  const WordScale unit(max_magnitude(values, count));
  round_to_words(unit.gain, values, count, words);
  return unit.scale;
}

}  // namespace

std::shared_ptr<const PageFormat> PageFormat::make(size_t heads, size_t key_dim,
                                                   KVOptions options) {
  check_options(heads, key_dim, options);
  options.value_dim = options.value_dim.value_or(key_dim);
  // The layers of a model are made one after another, and fitting codebooks takes a while.
  thread_local std::weak_ptr<const PageFormat> last;
  auto format = last.lock();
  if (!format || format->heads != heads || format->keys.dim() != key_dim ||
      format->options != options) {
    last = format = std::make_shared<const PageFormat>(heads, key_dim, options);
  }
  return format;
}

PageFormat::PageFormat(size_t heads, size_t key_dim, const KVOptions& options)
    : heads(heads),
      options(options),
      keys(Side::keys, key_dim, codec_options(options.key_bits, options)),
      values(Side::values, options.value_dim.value_or(key_dim),
             codec_options(options.value_bits, options)) {}

size_t PageFormat::capacity_at(size_t position) const {
  return position < options.exact_first ? std::min(kPageTokens, options.exact_first - position)
                                        : kPageTokens;
}

std::shared_ptr<Page> PageFormat::new_exact_page(size_t position) const {
  const size_t capacity = capacity_at(position);
  return std::make_shared<Page>(false, capacity, exact_head_bytes(capacity), heads);
}

std::shared_ptr<Page> PageFormat::new_coded_page() const {
  return std::make_shared<Page>(true, kPageTokens, coded_head_bytes(), heads);
}

void PageFormat::write(const float* key, const float* value, Page& page, size_t head,
                       size_t token) const {
  const auto exact = exact_head(page, head);
  std::array<int16_t, kMaxHeadDim> words;  // NOLINT(*-member-init): written before it is read.
  const size_t dim = keys.dim();
  exact.key_scales[token] = to_words(key, dim, words.data());
  for (size_t channel = 0; channel < dim; ++channel) exact.keys[channel][token] = words[channel];
  exact.value_scales[token] = to_words(value, values.dim(), exact.values[token]);
}

void PageFormat::read_values(const Page& page, size_t head, Strided<float> rows) const {
  if (page.coded) return values.decode(page.head(head) + values_at(), rows);
  const auto exact = exact_head(page, head);
  for (size_t token = 0; token < page.capacity; ++token) {
    scale(exact.value_scales[token], exact.values[token], values.dim(), rows[token]);
  }
}

void PageFormat::read_keys(const Page& page, size_t head, Strided<float> rows) const {
  const size_t dim = keys.dim();
  if (!page.coded) {
    const auto exact = exact_head(page, head);
    for (size_t token = 0; token < page.capacity; ++token) {
      const float key_scale = exact.key_scales[token];
      for (size_t channel = 0; channel < dim; ++channel) {
        rows[token][channel] = key_scale * static_cast<float>(exact.keys[channel][token]);
      }
    }
    return;
  }
  keys.decode(page.head(head), rows);
  const Bfloat* center = mean(page, head);
  for (size_t channel = 0; channel < dim; ++channel) {
    const float factor = page.balance ? page.balance->factors[head * dim + channel].value() : 1;
    const float offset = center != nullptr ? center[channel].value() : 0;
    for (size_t token = 0; token < kPageTokens; ++token) {
      rows[token][channel] = rows[token][channel] / factor + offset;
    }
  }
}

}  // namespace rotaq::detail
