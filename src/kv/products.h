#pragma once

#include <cstddef>
#include <cstdint>

#include "base/strided.h"
#include "codec/run.h"

// The products of one run of a page with rows of signed bytes, the digits. Levels are unpacked 32
// deep into registers and used there. Meanwhile the same bytes of a later page, at `upcoming`, are
// prefetched, so that reading memory is spread over all the arithmetic.

namespace rotaq::detail {

// The sums over the depth of digit times level byte, less the instruction set's kByteOffset. A
// block of them is 64 for each digit in turn. From kFineWidth up, the sums for the levels' second
// bytes go `fine_offset` after those for the first.
struct Products {
  Strided<const int8_t> digits;
  size_t count;
  int32_t* sums;
  size_t fine_offset;
};

// `column` is the run's first in its PagePart, whose runs must come in order.
// One block, by token, with the columns as the depth.
void multiply_keys(const Run& run, size_t column, const uint8_t* planes, const uint8_t* upcoming,
                   const Products& products);
// A block for each 64 columns, with the tokens as the depth.
void multiply_values(const Run& run, size_t column, const uint8_t* planes, const uint8_t* upcoming,
                     const Products& products);

}  // namespace rotaq::detail
