#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "rotaq/error.h"
#include "rotaq/options.h"
#include "rotaq/quantizer.h"
#include "rotaq/rows.h"

namespace rotaq {

class Index;

namespace detail {
class IndexCore;
IndexCore& core_of(const Index& index);
}  // namespace detail

inline constexpr size_t kMaxRows = size_t{1} << 32;
/// The limit on k, and on k times the number of queries of one call.
inline constexpr size_t kMaxResults = size_t{1} << 30;
/// The limit on the bytes of a string id or label.
inline constexpr size_t kMaxKeyBytes = 4096;

/// An id or a label. An index takes one kind of id, and one kind of label.
using Key = std::variant<int64_t, std::string>;
/// Ids or labels, if any are given.
using Keys = std::variant<std::monostate, std::vector<int64_t>, std::vector<std::string>>;
/// Numbered as the alternatives of Keys.
enum class KeyType : uint8_t { none, integer, string };

struct IndexOptions {
  double bits = 4;  ///< See CodecOptions for this, `method`, `rotation`, `seed` and `outliers`.
  Metric metric = Metric::cosine;
  Method method = Method::trellis;
  Rotation rotation = Rotation::hadamard;
  uint64_t seed = 0;
  /// Whether to quantize rows relative to centres that the index finds as they arrive.
  bool center = true;
  std::vector<uint32_t> outliers = {};

  [[nodiscard]] CodecOptions codec() const { return {bits, method, rotation, seed, outliers}; }
};

/// The caller's full vectors: a matrix whose row i has id i, or a function that returns those of
/// some ids. The function runs on the calling thread, and its result must last until its next call.
using FullVectors = std::variant<std::monostate, Rows, std::function<Rows(const Keys& ids)>>;

struct SearchOptions {
  /// If given, only rows with these ids match. Absent ids are ignored.
  Keys allow = {};
  /// If given, only rows with this label match.
  std::optional<Key> label = {};
  /// If given, the best candidates are scored again, exactly, against these.
  FullVectors rerank = {};
  /// Below 1 trades recall for speed, and above 1 the reverse. At 1, recall is within 0.002 of an
  /// exhaustive search's.
  double effort = 1;
  /// Scores every row, with no statistical shortcut.
  bool exhaustive = false;
};

/// The matches of query q are entries offsets[q] to offsets[q + 1] - 1, best first.
struct Results {
  std::vector<size_t> offsets;
  std::vector<float> scores;
  Keys ids;
};

/// Compressed vectors, searched on their codes. It needs no training and keeps no float copy.
///
/// Every method is thread-safe. Searches never wait for a change, and each sees the index as it
/// was before or after any call, never between. A call that throws has changed nothing.
class Index {
 public:
  explicit Index(size_t dim, const IndexOptions& options = {});
  Index(Index&&) noexcept;
  Index& operator=(Index&&) noexcept;
  ~Index();

  [[nodiscard]] size_t dim() const;
  [[nodiscard]] const IndexOptions& options() const;
  [[nodiscard]] size_t size() const;
  /// All the memory that it holds or maps: codes, scales, centres, ids, labels and the rotation.
  [[nodiscard]] size_t nbytes() const;
  /// How many partitions a search chooses among; none until the index is large.
  [[nodiscard]] size_t partitions() const;
  [[nodiscard]] KeyType id_type() const;
  [[nodiscard]] KeyType label_type() const;

  /// Without `ids`, rows are numbered on from the largest id so far, or from 0. Refuses an id that
  /// exists, and the id -1. `labels` has one for each row, or one for all.
  void add(const Rows& rows, const Keys& ids = {}, const Keys& labels = {});
  /// Adds rows that `quantizer` encoded. It must have this index's options, and no centre.
  void add_codes(const Quantizer& quantizer, std::span<const uint8_t> codes, const Keys& ids = {},
                 const Keys& labels = {});
  /// As `add`, but replaces the rows whose ids exist. Without `labels`, those keep theirs.
  void upsert(const Rows& rows, const Keys& ids, const Keys& labels = {});
  /// Return how many rows they removed.
  size_t remove(const Keys& ids);
  size_t remove_label(const Key& label);
  /// Adds the rows of `other`, which needs the same dimension and options, with their codes
  /// unchanged. If neither index was ever given ids, they are numbered on from ours.
  void merge(const Index& other);

  /// The k best rows for each query, or all that match if there are fewer. Scores are those of
  /// the metric: similarities, or squared distances.
  [[nodiscard]] Results search(const Rows& queries, size_t k,
                               const SearchOptions& options = {}) const;
  /// Every row whose score is at least `threshold`, or for Metric::l2 at most.
  [[nodiscard]] Results range_search(const Rows& queries, float threshold,
                                     const SearchOptions& options = {}) const;

  [[nodiscard]] bool contains(const Key& id) const;
  /// In no particular order.
  [[nodiscard]] Keys ids() const;
  /// The label of each id, if it has one. Throws for an absent id, as `reconstruct` does.
  [[nodiscard]] std::vector<std::optional<Key>> labels(const Keys& ids) const;
  /// The stored estimates, dim() values for each id; for Metric::cosine, of the unit vectors.
  void reconstruct(const Keys& ids, std::span<float> rows) const;

  /// Atomic and durable. To the file that it was loaded from or last saved to, it appends only
  /// what changed; if someone else has changed that file since, it refuses with
  /// std::errc::file_exists, unless `overwrite`. Any other file is replaced.
  void save(const std::filesystem::path& path, bool overwrite = false) const;
  /// With `mmap`, it returns at once, and each part is read and checked at its first use.
  static Index load(const std::filesystem::path& path, bool mmap = false);
  /// Checks whatever a mapped index has not yet used.
  void verify() const;
  /// The bytes of a saved file.
  [[nodiscard]] std::vector<uint8_t> to_bytes() const;
  static Index from_bytes(std::span<const uint8_t> bytes);

 private:
  friend detail::IndexCore& detail::core_of(const Index& index);
  explicit Index(std::unique_ptr<detail::IndexCore> core);

  std::unique_ptr<detail::IndexCore> core_;
};

}  // namespace rotaq
