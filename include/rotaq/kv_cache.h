#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "rotaq/error.h"
#include "rotaq/options.h"
#include "rotaq/rows.h"

namespace rotaq {

namespace detail {
struct BackEnd;
class Sequence;
}  // namespace detail

inline constexpr size_t kMaxHeads = 4096;
inline constexpr size_t kMaxHeadDim = 2048;
/// The limit on the length of a key, a value or a scaled query, under which nothing overflows.
inline constexpr double kMaxHeadNorm = 1e15;

/// A view of the caller's `heads` x `tokens` x `dim` array, whose last axis is contiguous.
struct Heads {
  Rows first;  ///< The tokens of head 0.
  size_t heads = 0;
  ptrdiff_t stride = 0;  ///< Bytes from one head to the next.

  Heads() = default;
  Heads(const Rows& first, size_t heads, ptrdiff_t stride)
      : first(first), heads(heads), stride(stride) {}
  Heads(const void* data, Scalar type, size_t heads, size_t tokens, size_t dim)
      : Heads({data, type, tokens, dim}, heads,
              static_cast<ptrdiff_t>(tokens * dim * size_of(type))) {}
  Heads(const float* data, size_t heads, size_t tokens, size_t dim)
      : Heads(data, Scalar::float32, heads, tokens, dim) {}

  [[nodiscard]] size_t tokens() const { return first.count; }
  [[nodiscard]] size_t dim() const { return first.dim; }
  [[nodiscard]] const void* at(size_t head, size_t token) const {
    return static_cast<const char*>(first.row(token)) + static_cast<ptrdiff_t>(head) * stride;
  }
  [[nodiscard]] Heads slice(size_t token, size_t tokens) const {
    return {first.slice(token, tokens), heads, stride};
  }
};

struct KVOptions {
  /// Bits a coordinate, from 2 to 8, fractions too. Scales, means and exact tokens come on top.
  double key_bits = 4;
  double value_bits = 4;
  Method method = Method::trellis;
  Rotation rotation = Rotation::hadamard;
  uint64_t seed = 0;
  /// Takes the mean key of each 64 tokens out, and stores it.
  bool center = true;
  /// Scales the keys' channels, so that the error goes where the queries are small.
  bool balance = true;
  /// The first tokens, and at least this many of the last, are kept at 16 bits.
  size_t exact_first = 4;
  size_t exact_recent = 128;
  /// The size of a value, if it is not that of a key.
  std::optional<size_t> value_dim = {};

  bool operator==(const KVOptions&) const = default;
};

/// A query sees the tokens that `causal`, `window` and `mask` all allow. Query t of n stands at
/// position size() - n + t. One that sees nothing gives zeros.
struct AttentionOptions {
  /// Multiplies each inner product. By default 1 / sqrt(head_dim).
  std::optional<float> scale = {};
  /// Hides the tokens after the query's position.
  bool causal = true;
  /// Hides the tokens that lie this far before it, or further.
  std::optional<size_t> window = {};
  /// Turns a logit x into softcap * tanh(x / softcap).
  std::optional<float> softcap = {};
  /// For each query head, a logit that joins the softmax and has no value.
  std::span<const float> sinks = {};
  /// Bytes, with a row for each query token or one for all, where zero hides a token. The columns
  /// stand for the last tokens of the cache; any before those are hidden.
  std::optional<Rows> mask = {};
};

/// The keys and values of one layer of one sequence, compressed, with attention on the codes.
///
/// A copy shares its pages with the original, so beams and common prefixes cost little. Threads may
/// share a cache. Results do not depend on the number of threads.
class KVCache {
 public:
  KVCache(size_t kv_heads, size_t head_dim, const KVOptions& options = {});
  KVCache(const KVCache& other);
  KVCache& operator=(const KVCache& other);
  ~KVCache();

  [[nodiscard]] size_t kv_heads() const;
  [[nodiscard]] size_t head_dim() const;
  [[nodiscard]] size_t value_dim() const;
  [[nodiscard]] KVOptions options() const;
  /// The number of tokens, forgotten ones included.
  [[nodiscard]] size_t size() const;
  /// The position of the first token that is not forgotten.
  [[nodiscard]] size_t start() const;
  /// All the memory that it holds, including what it shares with copies.
  [[nodiscard]] size_t nbytes() const;
  /// The memory that these hold together, where what they share counts once.
  static size_t total_nbytes(std::span<const KVCache* const> caches);

  /// `keys` and `values`: kv_heads x tokens x their size. The same tokens' `queries`, if given,
  /// tell `KVOptions::balance` which channels matter.
  void append(const Heads& keys, const Heads& values, const std::optional<Heads>& queries = {});
  /// `queries`: a multiple of kv_heads x tokens x head_dim, for the last tokens. Consecutive query
  /// heads share a KV head. `out`: query heads x tokens x value_dim.
  void attend(const Heads& queries, std::span<float> out,
              const AttentionOptions& options = {}) const;
  /// `append` and `attend` in one, where the new tokens are still exact when they are attended to.
  /// This is the call for a step of a model, and for a chunk of its prompt.
  void extend(const Heads& queries, const Heads& keys, const Heads& values, std::span<float> out,
              const AttentionOptions& options = {});

  /// Keeps the first `tokens`.
  void crop(size_t tokens);
  /// Frees the pages that lie wholly before `position`, which a sliding window has left behind.
  /// The other tokens keep their positions. A query that would see a freed one is an error.
  void forget(size_t position);
  void reset();

  /// What the cache has made of the tokens from start() on: kv_heads x tokens x their size.
  void decode(std::span<float> keys, std::span<float> values) const;

  [[nodiscard]] std::vector<uint8_t> to_bytes() const;
  static KVCache from_bytes(std::span<const uint8_t> bytes);
  /// Replaces the file atomically.
  void save(const std::filesystem::path& path) const;
  static KVCache load(const std::filesystem::path& path);

 private:
  friend struct detail::BackEnd;
  struct State;
  explicit KVCache(detail::Sequence sequence);
  [[nodiscard]] detail::Sequence snapshot() const;

  std::unique_ptr<State> state_;
};

}  // namespace rotaq
