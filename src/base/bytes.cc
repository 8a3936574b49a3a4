#include "base/bytes.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace rotaq::detail {

uint64_t checksum(Bytes bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace rotaq::detail
