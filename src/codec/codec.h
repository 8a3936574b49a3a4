#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/memory.h"
#include "base/strided.h"
#include "codec/encode.h"
#include "codec/rotator.h"
#include "codec/run.h"
#include "codec/scan.h"
#include "rotaq/options.h"

namespace rotaq::detail {

inline constexpr size_t kMaxScales = 4;
// Shorter vectors count as zero, since their gain would overflow.
inline constexpr double kMinNorm = 1e-32;

// One thread's scratch for Codec's calls. It grows on first use.
struct CodecScratch {
  Buffer<int16_t> levels;
  Buffer<int16_t> work;
  Buffer<float> residuals;
  Buffer<float> sketches;
};

// A rotated query, ready for Codec::dots: one entry for each of the codec's runs.
using CodecQuery = std::vector<RunQuery>;

// A rotation and a method: turns rotated vectors into bit planes and scales, and back. Quantizer,
// Index and the KV cache each store those in their own way. Immutable and thread-safe.
//
// A vector's estimate is the sum over the runs of scales[run.scale] times the run's levels; for
// QJL's runs, times the transpose of its matrix too.
class Codec {
 public:
  // `owner` starts the message if an option is out of range.
  Codec(size_t dim, CodecOptions options, std::string_view owner);

  void write(ByteWriter& writer) const;
  static std::shared_ptr<const Codec> read(ByteReader& reader);

  [[nodiscard]] const CodecOptions& options() const { return options_; }
  [[nodiscard]] const Rotator& rotator() const { return *rotator_; }
  [[nodiscard]] size_t dim() const { return rotator_->dim(); }
  [[nodiscard]] size_t rotated_dim() const { return rotator_->rotated_dim(); }
  // The rotated coordinates of the outlier channels if there are any, or else all.
  [[nodiscard]] size_t first_group_dim() const { return groups_.front().count; }
  [[nodiscard]] std::span<const Run> runs() const { return runs_; }
  [[nodiscard]] size_t plane_bytes() const { return runs_.back().offset + runs_.back().bytes(); }
  [[nodiscard]] size_t scale_count() const { return runs_.back().scale + 1; }
  [[nodiscard]] size_t bytes() const;  // The memory that it holds.
  // QJL's matrix, if `run` is one of runs() and holds its signs; otherwise null.
  [[nodiscard]] const Rotator* sketch_of(const Run& run) const;

  // Encodes up to kEncodeRows rotated rows. If `estimate`, it replaces each with what `decode`
  // would give; otherwise the rows are left with arbitrary values.
  void encode(Strided<float> rows, size_t count, Strided<uint8_t> planes, Strided<float> scales,
              bool estimate, CodecScratch& scratch) const;

  // Writes the estimates of the rotated rows: their first `dims` coordinates, or more, up to all.
  void decode(const CodeRefs& codes, Strided<const float> scales, size_t dims, Strided<float> rows,
              CodecScratch& scratch) const;

  // Reuses the memory of `query`.
  void prepare(const float* rotated, CodecQuery& query) const;

  // dots[s][r] = <query, the runs of row r that have scale s>, without that scale. The stride of
  // `dots` is the rows' count, or more, rounded up to a multiple of 16.
  void dots(const CodecQuery& query, const CodeRefs& codes, Strided<float> dots) const;
  // The same for several queries, each of which has kMaxScales rows of `dots`.
  void dots(std::span<const CodecQuery* const> queries, const CodeRefs& codes,
            Strided<float> dots) const;

 private:
  // Channels that are rotated together. There are two groups if the options name outliers.
  struct Group {
    size_t first = 0;  // Its rotated coordinates.
    size_t count = 0;
    std::vector<size_t> runs;         // Those that quantize the coordinates themselves.
    std::unique_ptr<Rotator> sketch;  // For `prod`: QJL's matrix, and the run of its signs.
    size_t sketch_run = 0;
  };

  void add_group(size_t count, int width, size_t finer);
  size_t add_run(Format format, size_t density_dim, size_t first, size_t count, size_t scale);
  void encode_levels(const Group& group, Strided<float> rows, size_t count, Strided<uint8_t> planes,
                     Strided<float> scales, bool estimate, CodecScratch& scratch) const;
  void encode_sketch(const Group& group, Strided<float> rows, size_t count, Strided<uint8_t> planes,
                     Strided<float> scales, bool estimate, CodecScratch& scratch) const;
  void add_sketch_estimate(const Group& group, Strided<const int16_t> signs, size_t count,
                           Strided<const float> scales, Strided<float> rows,
                           CodecScratch& scratch) const;

  CodecOptions options_;
  std::unique_ptr<Rotator> rotator_;
  std::vector<Group> groups_;
  std::vector<Run> runs_;
};

// How many of `dim` channels get the extra bit of a fractional width.
size_t outlier_count(size_t dim, double bits);

}  // namespace rotaq::detail
