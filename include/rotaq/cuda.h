#pragma once

// The GPU back end, in the library rotaq::cuda. It needs none of CUDA's headers.
//
// Every view and span here is of device memory that holds float32, float16 or bfloat16, unless it
// says otherwise. Work is queued on the caller's stream. An option that the device does not serve
// throws std::invalid_argument, and a lack of device memory std::bad_alloc.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>

#include "rotaq/index.h"
#include "rotaq/kv_cache.h"
#include "rotaq/quantizer.h"

struct CUstream_st;

namespace rotaq::detail::gpu {
class Encoder;
class Searcher;
class Sequence;
}  // namespace rotaq::detail::gpu

namespace rotaq::cuda {

/// The same type as cudaStream_t.
using Stream = CUstream_st*;

inline constexpr size_t kMinDim = 64;
inline constexpr size_t kMaxDim = 8192;
/// The size of a key or a value must also be a multiple of 16.
inline constexpr size_t kMaxHeadDim = 256;
inline constexpr size_t kMaxTokens = size_t{1} << 30;
inline constexpr size_t kMaxK = 1024;

/// A call to CUDA failed.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Call {
  Stream stream = nullptr;
  /// Whether to refuse input that is not finite or too long, as the CPU does. That waits for the
  /// stream, so it is left out while a graph is captured. Unchecked bad input gives NaN or no
  /// match.
  bool check = true;
};

/// Zero if there is no driver.
int device_count();
/// Waits for the device, and gives back the memory that is kept for reuse.
void release_memory(int device = 0);

/// Encodes on a device, with the same codes as on the CPU. Immutable and thread-safe.
class Quantizer {
 public:
  explicit Quantizer(const rotaq::Quantizer& quantizer, int device = 0);

  [[nodiscard]] int device() const;
  [[nodiscard]] size_t dim() const;
  [[nodiscard]] size_t code_size() const;

  /// `codes`: rows.count x code_size().
  void encode(const Rows& rows, std::span<uint8_t> codes, const Call& call = {}) const;

 private:
  std::shared_ptr<const detail::gpu::Encoder> encoder_;
};

/// A copy of an index's rows as they are now, on a device. Immutable and thread-safe.
class Index {
 public:
  /// Needs Method::trellis at no more than 4 bits, and ids that are integers.
  explicit Index(const rotaq::Index& index, int device = 0);

  [[nodiscard]] int device() const;
  [[nodiscard]] size_t dim() const;
  [[nodiscard]] size_t size() const;
  /// The device memory that it holds.
  [[nodiscard]] size_t nbytes() const;

  /// Scores every row. `scores` and `ids`: queries.count x k, best first; past the last row, id -1
  /// and the worst score.
  void search(const Rows& queries, size_t k, std::span<float> scores, std::span<int64_t> ids,
              const Call& call = {}) const;

 private:
  std::shared_ptr<const detail::gpu::Searcher> searcher_;
};

/// A view of `sequences` x `heads` x `tokens` x `dim` values, whose last axis is contiguous.
template <class Void>
struct Tensor {
  Void* data = nullptr;
  Scalar type = Scalar::float32;
  size_t sequences = 0;
  size_t heads = 0;
  size_t tokens = 0;
  size_t dim = 0;
  /// In bytes. They default to those of a contiguous array.
  ptrdiff_t token_stride = static_cast<ptrdiff_t>(dim * size_of(type));
  ptrdiff_t head_stride = static_cast<ptrdiff_t>(tokens) * token_stride;
  ptrdiff_t sequence_stride = static_cast<ptrdiff_t>(heads) * head_stride;
};

using Input = Tensor<const void>;
using Output = Tensor<void>;

/// rotaq::KVCache on a device, with the same pages. The functions below add tokens and attend, for
/// a batch of caches at once.
///
/// A copy shares its pages with the original. One thread at a time may use such relatives. Their
/// memory is freed on the stream that one of them was last used with, which must outlive them.
class KVCache {
 public:
  KVCache(size_t kv_heads, size_t head_dim, const KVOptions& options = {}, int device = 0,
          Stream stream = nullptr);
  explicit KVCache(const rotaq::KVCache& cache, int device = 0, Stream stream = nullptr);
  KVCache(const KVCache& other);
  KVCache& operator=(const KVCache& other);
  ~KVCache();

  /// Waits for the cache's stream.
  [[nodiscard]] rotaq::KVCache to_host() const;

  [[nodiscard]] int device() const;
  [[nodiscard]] size_t kv_heads() const;
  [[nodiscard]] size_t head_dim() const;
  [[nodiscard]] size_t value_dim() const;
  [[nodiscard]] KVOptions options() const;
  [[nodiscard]] size_t size() const;
  [[nodiscard]] size_t start() const;
  /// These count device memory.
  [[nodiscard]] size_t nbytes() const;
  static size_t total_nbytes(std::span<const KVCache* const> caches);

  void crop(size_t tokens);
  void forget(size_t position);
  void reset();

 private:
  friend struct detail::BackEnd;

  std::unique_ptr<detail::gpu::Sequence> sequence_;
};

/// One cache for each sequence of the tensors. They have the same shape, options and device, and
/// any lengths. A mask in the options applies to each; it and the sinks are on the device.
using Caches = std::span<KVCache* const>;

/// These are rotaq::KVCache's methods. Only `attend` and `logits` can be captured in a graph. Its
/// replays see the caches as they are by then, as long as those live and are not assigned to.
void append(Caches caches, const Input& keys, const Input& values,
            const std::optional<Input>& queries = {}, const Call& call = {});
void attend(Caches caches, const Input& queries, const Output& out,
            const AttentionOptions& options = {}, const Call& call = {});
void extend(Caches caches, const Input& queries, const Input& keys, const Input& values,
            const Output& out, const AttentionOptions& options = {}, const Call& call = {});
/// What `attend` takes the softmax of, with -infinity for a hidden token. The last axis of `out` is
/// the position. Columns where a cache holds no token are left alone.
void logits(Caches caches, const Input& queries, const Output& out,
            const AttentionOptions& options = {}, const Call& call = {});

}  // namespace rotaq::cuda
