#pragma once

#include <cstddef>
#include <cstdint>

#include "codec/run.h"

// From one run of a page to panels of level bytes (simd/byte_matrix.h). `column` is the run's first
// in its Part. From kFineWidth up, the levels' second bytes go `fine_offset` after the first.
// Meanwhile the same bytes of a later page, at `upcoming`, are prefetched.

namespace rotaq::detail {

struct PanelTarget {
  uint8_t* panels;
  size_t fine_offset;
  size_t column;
};

// One panel, with a row for each token and the columns as its depth.
void unpack_keys(const Run& run, const uint8_t* planes, const uint8_t* upcoming,
                 const PanelTarget& target);
// A panel for each 64 columns, with those as its rows and the tokens as its depth.
void unpack_values(const Run& run, const uint8_t* planes, const uint8_t* upcoming,
                   const PanelTarget& target);

}  // namespace rotaq::detail
