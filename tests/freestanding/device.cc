// What a device would call of rotaq/tiny.h. No argument is a constant, so the compiler can fold
// nothing away, and the object shows every routine that the header needs.

#include "rotaq/tiny.h"

extern "C" size_t device_search(const int16_t* values, size_t dim, uint64_t seed, uint8_t* flips,
                                int32_t* work, uint8_t* query, const uint8_t* codes, uint32_t count,
                                size_t k, rotaq::tiny::Match* best) {
  rotaq::tiny::make_flips(dim, seed, flips);
  rotaq::tiny::encode(values, dim, flips, work, query);
  return rotaq::tiny::search(query, codes, count, dim, k, best);
}
