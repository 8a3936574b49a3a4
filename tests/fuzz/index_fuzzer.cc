// Loads any bytes as an index, as they are and with their checksums made valid, and uses whatever
// loads. Only FormatError and refusals of a call may come of it.

#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "rotaq/index.h"
#include "rotaq/runtime.h"
#include "store/index_format.h"

namespace {

using namespace rotaq;          // NOLINT(google-build-using-namespace)
using namespace rotaq::detail;  // NOLINT(google-build-using-namespace)

// A valid file may ask for a dense matrix that takes seconds to make.
constexpr uint32_t kLargestDim = 200;

// Returns whether the result is worth loading.
bool mend(std::span<uint8_t> file) {
  if (file.size() < sizeof(Header)) return false;
  auto header = load_unaligned<Header>(file.data());
  header.length = file.size() / kCacheLine * kCacheLine;
  if (header.manifest.bytes < 12 || header.manifest.bytes > header.length - sizeof header)
    return false;
  const auto manifest = file.first(header.length).last(header.manifest.padded());
  const auto count = load_unaligned<uint64_t>(manifest.data());
  if (count > (header.manifest.bytes - 12) / sizeof(Extent)) return false;
  size_t offset = sizeof header;
  uint8_t* entry = manifest.data() + sizeof count;
  for (uint64_t i = 0; i < count; ++i, entry += sizeof(Extent)) {
    auto extent = load_unaligned<Extent>(entry);
    if (extent.bytes > header.length - offset) continue;
    extent.checksum = checksum_extent(file.subspan(offset, extent.padded()));
    offset += extent.padded();
    store_unaligned(entry, extent);
  }
  header.manifest.checksum = checksum_extent(manifest);
  header.checksum = header.own_checksum();
  store_unaligned(file.data(), header);
  const auto dim = load_unaligned<uint32_t>(entry);
  return dim <= kLargestDim || dim > kMaxDim;
}

void use(Index index) {
  std::vector<float> values(40 * index.dim());
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * i % 11) - 5;
  const Rows rows(values.data(), 40, index.dim());
  const Keys found = index.search(rows.slice(0, 1), 3).ids;
  (void)index.search(rows.slice(0, 8), 2, {.allow = index.ids()});
  (void)index.range_search(rows.slice(0, 8), 0.5F);
  if (Index::from_bytes(index.to_bytes()).size() != index.size()) std::abort();
  try {
    std::vector<float> stored(size_of(found) * index.dim());
    index.reconstruct(found, stored);
    for (const auto& label : index.labels(found)) {
      if (label) (void)index.search(rows.slice(0, 1), 2, {.label = label});
    }
    index.upsert(rows.slice(0, size_of(found)), found);
    Index(index.dim(), index.options()).merge(index);
    index.remove(found);
    index.add(rows);
  } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch)
    // A forged file may hold an id twice, or leave no number for a new row.
  }
}

void load(Bytes bytes) {
  std::optional<Index> index;
  try {
    index = Index::from_bytes(bytes);
  } catch (const FormatError&) {
    return;
  }
  use(std::move(*index));
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  set_num_threads(1);
  load({data, size});
  std::vector<uint8_t> mended(data, data + size);
  if (mend(mended)) load(mended);
  return 0;
}
