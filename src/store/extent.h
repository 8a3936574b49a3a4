#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/bytes.h"

// An index's file is a header and then extents: runs of bytes that are padded with zeros to a
// multiple of 64, and never change once written. See docs/formats.md.

namespace rotaq::detail {

struct Extent {
  uint64_t bytes;  // Without the padding.
  uint64_t checksum;

  [[nodiscard]] uint64_t padded() const;
  bool operator==(const Extent&) const = default;
};

// Each may be called on several threads at once.
using WriteAt = std::function<void(uint64_t offset, Bytes bytes)>;
using ReadAt = std::function<void(uint64_t offset, std::span<uint8_t> bytes)>;

// What goes into an extent: `body`, which lies elsewhere, and then `tail`.
struct Payload {
  Bytes body = {};
  std::vector<uint8_t> tail = {};

  [[nodiscard]] uint64_t size() const { return body.size() + tail.size(); }
};

Extent write_extent(const Payload& payload, uint64_t offset, const WriteAt& write);

// These return the checksum of an extent with its padding. Without `out`, the bytes are dropped.
uint64_t read_extent(uint64_t offset, uint64_t padded, const ReadAt& read, uint8_t* out);
uint64_t checksum_extent(Bytes padded);

}  // namespace rotaq::detail
