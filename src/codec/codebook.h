#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <vector>

#include "base/memory.h"

namespace rotaq::detail {

// What the kernels are specialized on.
struct Format {
  int width;     // Stored bits a coordinate, 1 to 8.
  bool trellis;  // Otherwise the stored bits are the level's number.

  // The bits of a level's number.
  [[nodiscard]] constexpr int level_bits() const { return width + (trellis ? 1 : 0); }
  // Whether a level needs two bytes. The trellis's levels are free to sit on a coarse grid;
  // Lloyd-Max's are given.
  [[nodiscard]] constexpr bool wide() const { return width > (trellis ? 4 : 1); }
  // Whether the byte tables hold all levels. Otherwise they hold the positive half.
  [[nodiscard]] constexpr bool signed_tables() const { return level_bits() <= 4; }
};

template <Format kFormat>
using FormatTag = std::integral_constant<Format, kFormat>;

// Calls visit(FormatTag<format>{}).
template <int kWidth = 1, class Visit>
void with_format(Format format, const Visit& visit) {
  if constexpr (kWidth <= 8) {
    if (format.width != kWidth) return with_format<kWidth + 1>(format, visit);
    if (format.trellis) return visit(FormatTag<Format{kWidth, true}>{});
    visit(FormatTag<Format{kWidth, false}>{});
  }
}

// The encoder works in 16-bit fixed point, where one deviation is this much. That reaches past
// the outermost level of every codebook.
inline constexpr float kFixedPointOne = 6144;

// The levels of one format, and the kernels' tables for them. Tables repeat to fill their array.
struct Codebook {
  using Words = std::array<int16_t, 256>;

  // `dim` is the dimension whose exact density Lloyd-Max's levels fit.
  static std::shared_ptr<const Codebook> make(Format format, size_t dim);

  Format format{};
  // Level i is step * integers[i]. The integers are odd and ascending, within +-255, or +-32767
  // if the format is wide.
  std::vector<int16_t> integers;
  float step = 0;
  float mean_magnitude = 0;
  float mean_square = 0;

  // The bytes of (integer + 255) / 2, or of (integer + 65535) / 2 if wide, the high one first.
  // Flipping all their bits negates the level.
  alignas(kCacheLine) std::array<std::array<uint8_t, 256>, 2> bytes{};
  alignas(kCacheLine) Words magnitudes{};  // The positive half of `integers`.

  // For the encoder, in fixed point. splits[s] decides bit s, from the top, of a binary search
  // among the positive levels, or among the trellis's subset 0.
  alignas(kCacheLine) std::array<Words, 7> splits{};
  // subsets[s][j] is level 4j + s, and subset_floors[s][j] the least value that is nearest to it.
  alignas(kCacheLine) std::array<Words, 4> subsets{};
  alignas(kCacheLine) std::array<Words, 4> subset_floors{};
  // Values are clipped to this, since further out the choice of level no longer changes.
  float fixed_point_limit = 0;
};

}  // namespace rotaq::detail
