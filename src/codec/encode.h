#pragma once

#include <cstddef>
#include <cstdint>

#include "base/memory.h"
#include "base/strided.h"
#include "codec/run.h"

namespace rotaq::detail {

// The trellis search gives each row a SIMD lane, and is fastest for this many rows at a time.
inline constexpr size_t kEncodeRows = 32;

// The stride that `encode_run` needs of its levels.
constexpr size_t level_stride(size_t count) { return round_up(count, 64) + 32; }

// Quantizes the run's coordinates of up to kEncodeRows rows, each times its gain, which should
// bring them to variance 1. Writes the run's planes into `codes`, and the codebook's integer for
// each coordinate into `levels`, from column 0. `work` is scratch.
void encode_run(const Run& run, Strided<const float> rows, const float* gains, size_t count,
                Strided<uint8_t> codes, Strided<int16_t> levels, Buffer<int16_t>& work);

}  // namespace rotaq::detail
