#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/memory.h"
#include "base/strided.h"
#include "codec/run.h"
#include "simd/byte_matrix.h"

// The kernels that read one run of many codes. None of them applies the codes' scales.

namespace rotaq::detail {

// A query's coordinates for one run, as two signed bytes each: value = gain * (128 * high + low).
// They are in scan order (see unpack-inl.h), and zero from the run's end to that of its last unit.
class RunQuery {
 public:
  // Reuses its memory. `values` are the run's coordinates alone.
  void assign(const Run& run, const float* values);

  [[nodiscard]] ByteWeights digit(size_t index) const {
    return {digits_.data() + index * (digits_.size() / 2), sums_[index]};
  }
  [[nodiscard]] double length(size_t digit) const;  // Euclidean, without the gain.
  [[nodiscard]] float gain() const { return gain_; }

 private:
  Buffer<int8_t> digits_;
  int32_t sums_[2] = {};
  float gain_ = 0;
};

// dots[r] += <query, levels of row r>. A row's result does not depend on the instruction set or
// on the other rows. `dots` has room for a multiple of 16 rows.
void add_dots(const Run& run, const RunQuery& query, const CodeRefs& codes, float* dots);
// The same, bit for bit, into dots[q] for each of some queries. It unpacks the rows only once.
void add_dots(const Run& run, std::span<const RunQuery* const> queries, const CodeRefs& codes,
              Strided<float> dots);

// Unpacking a panel takes about as long as scoring its rows this many times.
inline constexpr size_t kMinPanelQueries = 3;

// Writes the high bytes of up to 64 rows' levels as a panel of depth run.units() * kUnit, in scan
// order. Rows past the last repeat it.
void unpack_panel(const Run& run, const CodeRefs& codes, uint8_t* panel);

// Writes the codebook's integers for the first `units` units of each row, in natural order.
void unpack_levels(const Run& run, const CodeRefs& codes, size_t units, Strided<int16_t> levels);

}  // namespace rotaq::detail
