// Loads any bytes as a KV cache, as they are and with their checksum made valid, and uses whatever
// loads. Only FormatError and refusals of a call may come of it.

#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "base/bytes.h"
#include "rotaq/kv_cache.h"
#include "rotaq/runtime.h"

namespace {

using namespace rotaq;          // NOLINT(google-build-using-namespace)
using namespace rotaq::detail;  // NOLINT(google-build-using-namespace)

// A valid file may ask for a dense matrix that takes seconds to make.
constexpr size_t kLargestDim = 100;

void use(KVCache cache) {
  if (KVCache::from_bytes(cache.to_bytes()).size() != cache.size()) std::abort();
  const size_t heads = cache.kv_heads();
  if (heads > 8) return;
  std::vector<float> values(heads * 66 * std::max(cache.head_dim(), cache.value_dim()));
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * i % 11) - 5;
  std::vector<float> out(heads * cache.value_dim());
  const size_t held = cache.size() - cache.start();
  std::vector<float> old_keys(heads * held * cache.head_dim());
  std::vector<float> old_values(heads * held * cache.value_dim());
  cache.decode(old_keys, old_values);
  try {
    cache.attend({values.data(), heads, 1, cache.head_dim()}, out, {.window = held});
    cache.crop(cache.size() - held / 3);
    cache.append({values.data(), heads, 66, cache.head_dim()},
                 {values.data(), heads, 66, cache.value_dim()});
    cache.attend({values.data(), heads, 1, cache.head_dim()}, out);
  } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch)
    // The cache may be empty, or have forgotten its first tokens.
  }
}

void load(Bytes bytes) {
  std::optional<KVCache> cache;
  try {
    cache = KVCache::from_bytes(bytes);
  } catch (const FormatError&) {
    return;
  }
  use(*cache);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  set_num_threads(1);
  load({data, size});
  if (size < 64) return 0;
  for (const size_t at : {16, 20}) {  // The sizes of keys and values.
    const auto dim = load_unaligned<uint32_t>(data + at);
    if (dim > kLargestDim && dim <= kMaxHeadDim) return 0;
  }
  std::vector<uint8_t> mended(data, data + size);
  store_unaligned(&mended[size - 8], checksum({data, size - 8}));
  load(mended);
  return 0;
}
