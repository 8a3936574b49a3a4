#pragma once

#include <cstddef>
#include <vector>

// The levels that a rotated coordinate of variance 1 is rounded to. They are symmetric about
// zero, and computed with + - * / and sqrt alone, so that every platform gets the same bits.

namespace rotaq::detail {

struct Levels {
  std::vector<double> positive;  // Ascending.
  double mean_magnitude = 0;     // E|level| over the coordinates' distribution.
  double mean_square = 0;        // E[level^2], which is one minus the distortion.
};

// The 2^width Lloyd-Max levels for a coordinate of a uniformly random vector of `dim` coordinates
// and length sqrt(dim).
Levels lloyd_max_levels(int width, size_t dim);

// The 2^(width+1) levels of the trellis, for a Gaussian coordinate.
Levels trellis_levels(int width);

}  // namespace rotaq::detail
