#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/file.h"
#include "index/snapshot.h"
#include "store/extent.h"

// Between a snapshot and the bytes that docs/formats.md specifies.

namespace rotaq::detail {

// The only bytes of a file that are ever overwritten. They lie in one sector, so that happens whole
// or not at all.
struct Header {
  static constexpr std::array<char, 8> kMagic = {'R', 'O', 'T', 'A', 'Q', 'I', 'D', 'X'};
  static constexpr uint64_t kVersion = 1;

  [[nodiscard]] Bytes bytes() const { return bytes_of(this, 1); }
  [[nodiscard]] uint64_t own_checksum() const { return detail::checksum(bytes().first(56)); }
  bool operator==(const Header&) const = default;

  std::array<char, 8> magic{};
  uint64_t version = 0;
  uint64_t length = 0;  // Of the file. Any later bytes are from a save that did not finish.
  Extent manifest{};    // The last extent.
  std::array<uint64_t, 2> zero{};
  uint64_t checksum = 0;
};
static_assert(sizeof(Header) == 64);

// What an extent holds: one of the columns of an object in memory, up to some count. Those never
// change.
struct Holding {
  std::weak_ptr<const void> object;
  int column;
  size_t count;

  bool operator<(const Holding& other) const {
    if (column != other.column) return column < other.column;
    return count != other.count ? count < other.count : object.owner_before(other.object);
  }
};

// The marks of a segment depend on two counts, each below 2^32.
inline Holding holding_of_removals(const Segment& segment) {
  return {segment.removals, 0, segment.rows << 32 | segment.removed};
}

// What a file is known to hold.
struct Contents {
  Header header;
  std::vector<Extent> extents;  // All in order, the manifest too.
  std::map<Holding, uint32_t> holdings;
  std::vector<uint8_t> description;  // The manifest's part that is about the snapshot.
};

// Stands in a manifest for an extent of no bytes.
inline constexpr uint32_t kNoExtent = ~uint32_t{0};

// Plans the extents that bring a file from `before`, which may be empty, to this snapshot.
class IndexWriter {
 public:
  IndexWriter(const Snapshot& snapshot, const Contents& before);

  [[nodiscard]] bool changes_anything() const { return after_.description != before_.description; }
  [[nodiscard]] uint64_t length() const { return length_; }
  // How much of that length the snapshot does not use.
  [[nodiscard]] uint64_t garbage() const { return length_ - used_; }
  // Writes all but the header.
  Contents write(const WriteAt& write);

 private:
  template <class Make>
  void put_extent(Holding holding, const Make& make);
  void put_keys(const std::shared_ptr<const KeyColumn>& keys, size_t count);
  void put_segment(const Snapshot& snapshot, const Segment& segment);

  Contents after_;
  const Contents& before_;
  std::vector<Payload> payloads_;
  ByteWriter description_;
  uint64_t length_;
  uint64_t used_ = sizeof(Header);
};

// Bytes that cannot be trusted. With a mapping, parts point into it and are checked at first use.
struct IndexSource {
  std::string name;  // Starts each error's message.
  uint64_t size;
  ReadAt read;
  std::shared_ptr<const Mapping> mapping = {};
};

// Throws unless `header`, which holds the first bytes of the source, is whole and ours.
void check_header(const Header& header, const IndexSource& source);
// Also fills in `contents`, whose header has passed that check.
std::shared_ptr<Snapshot> read_index(const IndexSource& source, Contents& contents);

}  // namespace rotaq::detail
