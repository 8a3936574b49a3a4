#include <array>

#include "cuda/back_end.h"
#include "cuda/sequence.h"

namespace rotaq::detail {

Sequence BackEnd::sequence(const KVCache& cache) { return cache.snapshot(); }
KVCache BackEnd::cache(Sequence sequence) { return KVCache(std::move(sequence)); }

}  // namespace rotaq::detail

namespace rotaq::cuda {

namespace gpu = detail::gpu;

KVCache::KVCache(size_t kv_heads, size_t head_dim, const KVOptions& options, int device,
                 Stream stream) {
  auto format =
      gpu::DeviceFormat::make(detail::PageFormat::make(kv_heads, head_dim, options), device);
  const gpu::DeviceScope scope(device);
  sequence_ = std::make_unique<gpu::Sequence>(std::move(format), stream);
}

KVCache::KVCache(const rotaq::KVCache& cache, int device, Stream stream)
    : KVCache(cache.kv_heads(), cache.head_dim(), cache.options(), device, stream) {
  const gpu::DeviceScope scope(device);
  sequence_->upload(detail::BackEnd::sequence(cache));
}

KVCache::KVCache(const KVCache& other) { *this = other; }

KVCache& KVCache::operator=(const KVCache& other) {  // NOLINT(*-self-assignment): safe as it is.
  const gpu::DeviceScope scope(other.device());
  sequence_ = std::make_unique<gpu::Sequence>(*other.sequence_);
  return *this;
}

KVCache::~KVCache() = default;

rotaq::KVCache KVCache::to_host() const {
  const gpu::DeviceScope scope(device());
  // The way through bytes checks the scales, which unchecked input may have spoiled.
  const std::vector<uint8_t> bytes = detail::BackEnd::cache(sequence_->download()).to_bytes();
  try {
    return rotaq::KVCache::from_bytes(bytes);
  } catch (const FormatError&) {
    detail::fail("cuda.KVCache.to_host: the cache was given a key, value or query that is not ",
                 "finite or is too long, in a call without checks");
  }
}

int KVCache::device() const { return sequence_->device_format().device; }
size_t KVCache::kv_heads() const { return sequence_->format().heads; }
size_t KVCache::head_dim() const { return sequence_->format().keys.dim(); }
size_t KVCache::value_dim() const { return sequence_->format().values.dim(); }
KVOptions KVCache::options() const { return sequence_->format().options; }
size_t KVCache::size() const { return sequence_->size(); }
size_t KVCache::start() const { return sequence_->start(); }
size_t KVCache::nbytes() const { return total_nbytes(std::array{this}); }

size_t KVCache::total_nbytes(std::span<const KVCache* const> caches) {
  std::unordered_set<const void*> counted;
  size_t total = 0;
  for (const KVCache* cache : caches) {
    detail::require(cache != nullptr, "cuda.KVCache.total_nbytes: a cache is null");
    total += cache->sequence_->bytes(counted);
  }
  return total;
}

void KVCache::crop(size_t tokens) {
  const gpu::DeviceScope scope(device());
  tokens == 0 ? sequence_->reset() : sequence_->crop(tokens);
}

void KVCache::forget(size_t position) {
  const gpu::DeviceScope scope(device());
  sequence_->forget(position);
}

void KVCache::reset() { crop(0); }

}  // namespace rotaq::cuda
