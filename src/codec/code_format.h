#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/memory.h"
#include "codec/codec.h"

namespace rotaq::detail {

// No scale, length or weight that we store comes near this; a larger one is damage.
inline constexpr float kMaxStored = 1e24F;

// Quantizer's self-contained codes: a codec's planes, then as float32 its scales, the vector's
// length and, if there is a centre, the centre's weight.
class CodeFormat {
 public:
  CodeFormat(std::shared_ptr<const Codec> codec, std::span<const float> center);

  [[nodiscard]] const Codec& codec() const { return *codec_; }
  [[nodiscard]] std::span<const float> center() const { return center_; }
  // The rotated centre at length 1; empty if there is none.
  [[nodiscard]] std::span<const float> direction() const { return direction_; }
  [[nodiscard]] size_t size() const { return size_; }
  // How many codes `bytes` holds; throws if it is not a whole number.
  [[nodiscard]] size_t count(Bytes bytes, std::string_view operation) const;

  // Encodes up to kEncodeRows rotated rows of these lengths, and spoils the rows.
  void encode(Strided<float> rows, const double* lengths, size_t count, uint8_t* codes,
              CodecScratch& scratch) const;

 private:
  std::shared_ptr<const Codec> codec_;
  std::vector<float> center_;
  Buffer<float> direction_;
  size_t size_;
};

// Some of a caller's codes, checked and ready for the kernels. It may point into memory of its
// thread, so a thread uses one at a time.
class CodeBatch {
 public:
  static constexpr size_t kMaxRows = 128;

  // Codes first to first + count - 1, of consecutive codes or of codes that lie apart. Throws if
  // one holds an impossible scale.
  CodeBatch(const CodeFormat& format, Bytes codes, size_t first, size_t count,
            std::string_view operation);
  CodeBatch(const CodeFormat& format, std::span<const uint8_t* const> codes, size_t first,
            size_t count, std::string_view operation);

  [[nodiscard]] size_t size() const { return count_; }
  [[nodiscard]] CodeRefs refs() const { return {{refs_.data(), count_}, 0, upcoming_}; }
  [[nodiscard]] const float* scales(size_t r) const { return tails_[r].data(); }
  [[nodiscard]] float length(size_t r) const { return tails_[r][scale_count_]; }
  [[nodiscard]] float along(size_t r) const { return tails_[r][scale_count_ + 1]; }

  // Writes the rotated estimates.
  void decode(Strided<float> rows, CodecScratch& scratch) const;

 private:
  void finish(size_t first, size_t unguarded, std::string_view operation);

  const CodeFormat& format_;
  size_t count_;
  size_t scale_count_;
  Bytes upcoming_;
  std::array<CodeRef, kMaxRows> refs_;
  std::array<std::array<float, kMaxScales + 2>, kMaxRows> tails_;
};

}  // namespace rotaq::detail
