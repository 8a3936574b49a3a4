#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "rotaq/error.h"
#include "rotaq/options.h"
#include "rotaq/rows.h"

namespace rotaq {

namespace detail {
struct BackEnd;
class CodeFormat;
class Scorer;
}  // namespace detail

/// A query that scores codes wherever the caller keeps them. Cheap to copy; thread-safe.
class PreparedQuery {
 public:
  /// Scores `scores.size()` consecutive codes, at any alignment. After a thread's first call it
  /// allocates nothing.
  void score(std::span<const uint8_t> codes, std::span<float> scores) const;
  /// The same for codes that lie apart, as a graph's neighbours do.
  void score(std::span<const uint8_t* const> codes, std::span<float> scores) const;

 private:
  friend class Quantizer;
  explicit PreparedQuery(std::shared_ptr<const detail::Scorer> scorer);

  std::shared_ptr<const detail::Scorer> scorer_;
};

/// Turns vectors into codes of `code_size()` bytes, and back. It needs no training: the dimension,
/// the options and the centre decide every code. Immutable, cheap to copy and thread-safe.
///
/// Results go into the caller's spans, which must have exactly the size named, row after row.
class Quantizer {
 public:
  /// If the vectors share a direction, pass their mean as `center`: only what is left without
  /// that direction is quantized.
  explicit Quantizer(size_t dim, const CodecOptions& options = {},
                     std::span<const float> center = {});

  [[nodiscard]] size_t dim() const;
  /// The length of `rotate`'s result, which only `Rotation::padded_hadamard` makes larger.
  [[nodiscard]] size_t rotated_dim() const;
  [[nodiscard]] const CodecOptions& options() const;
  [[nodiscard]] std::span<const float> center() const;
  /// The bytes of one code, with its scales.
  [[nodiscard]] size_t code_size() const;
  /// The memory that the quantizer itself holds.
  [[nodiscard]] size_t nbytes() const;
  /// The levels for a coordinate of a rotated unit vector, ascending. With a fractional width,
  /// those of the finer coordinates.
  [[nodiscard]] std::vector<float> codebook() const;

  /// `codes`: rows.count x code_size().
  void encode(const Rows& rows, std::span<uint8_t> codes) const;
  /// `rows`: one of dim() values for each code.
  void decode(std::span<const uint8_t> codes, std::span<float> rows) const;
  /// `rotated`: rows.count x rotated_dim().
  void rotate(const Rows& rows, std::span<float> rotated) const;
  /// `products`: queries.count x the number of codes.
  void inner_products(const Rows& queries, std::span<const uint8_t> codes,
                      std::span<float> products) const;

  /// `query` is one row.
  [[nodiscard]] PreparedQuery prepare(const Rows& query, Metric metric = Metric::ip) const;
  /// Scores each code of `a` against each of `b`. `scores`: codes of a x codes of b.
  void score_codes(std::span<const uint8_t> a, std::span<const uint8_t> b, Metric metric,
                   std::span<float> scores) const;

  /// Turns the bits that `tiny::encode` wrote on a device into codes of unit vectors. Needs the
  /// options named in rotaq/tiny.h, or the same with `Method::unbiased`, and no centre.
  void codes_from_signs(std::span<const uint8_t> signs, std::span<uint8_t> codes) const;

  [[nodiscard]] std::vector<uint8_t> to_bytes() const;
  static Quantizer from_bytes(std::span<const uint8_t> bytes);

 private:
  friend class Index;
  friend struct detail::BackEnd;
  explicit Quantizer(std::shared_ptr<const detail::CodeFormat> format);

  std::shared_ptr<const detail::CodeFormat> format_;
};

/// The channels of `sample` with the most energy, as many as `CodecOptions::outliers` takes for
/// a width of `bits`.
std::vector<uint32_t> outlier_channels(const Rows& sample, double bits);

}  // namespace rotaq
