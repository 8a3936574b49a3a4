#include "store/extent.h"

#include <algorithm>

#include "base/memory.h"
#include "base/parallel.h"

namespace rotaq::detail {
namespace {

// An extent's checksum is that of its chunks' checksums, so that threads can share the work and
// hash each chunk while it is in the cache.
constexpr size_t kChunkBytes = size_t{1} << 20;

// chunk(first, count, scratch) returns those bytes of the extent.
template <class Chunk>
uint64_t checksum_chunks(uint64_t padded, const Chunk& chunk) {
  std::vector<uint64_t> sums(ceil_div(padded, kChunkBytes));
  parallel_ranges(
      padded, kChunkBytes, [] { return Buffer<uint8_t>(); },
      [&](size_t first, size_t count, Buffer<uint8_t>& scratch) {
        sums[first / kChunkBytes] = checksum(chunk(first, count, scratch));
      });
  return checksum(bytes_of(sums.data(), sums.size()));
}

// Copies what `piece`, which starts at `at`, has in common with `out`, which starts at `first`.
void copy_overlap(Bytes piece, size_t at, std::span<uint8_t> out, size_t first) {
  const size_t begin = std::max(at, first);
  const size_t end = std::min(at + piece.size(), first + out.size());
  if (begin < end) std::ranges::copy(piece.subspan(begin - at, end - begin), &out[begin - first]);
}

}  // namespace

uint64_t Extent::padded() const { return round_up(bytes, kCacheLine); }

Extent write_extent(const Payload& payload, uint64_t offset, const WriteAt& write) {
  Extent extent{payload.size(), 0};
  extent.checksum =
      checksum_chunks(extent.padded(), [&](size_t first, size_t count, Buffer<uint8_t>& scratch) {
        const bool in_body = first + count <= payload.body.size();
        if (!in_body) {
          scratch.assign(count, 0);
          copy_overlap(payload.body, 0, scratch, first);
          copy_overlap(payload.tail, payload.body.size(), scratch, first);
        }
        const Bytes chunk = in_body ? payload.body.subspan(first, count) : Bytes(scratch);
        write(offset + first, chunk);
        return chunk;
      });
  return extent;
}

uint64_t read_extent(uint64_t offset, uint64_t padded, const ReadAt& read, uint8_t* out) {
  return checksum_chunks(padded, [&](size_t first, size_t count, Buffer<uint8_t>& scratch) {
    const std::span chunk(out != nullptr ? out + first : at_least(scratch, count), count);
    read(offset + first, chunk);
    return chunk;
  });
}

uint64_t checksum_extent(Bytes padded) {
  return checksum_chunks(padded.size(),
                         [&](size_t first, size_t count, Buffer<uint8_t>& /*scratch*/) {
                           return padded.subspan(first, count);
                         });
}

}  // namespace rotaq::detail
