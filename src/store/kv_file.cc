// A KV cache as bytes. docs/kv-cache.md describes the format.

#include <algorithm>
#include <array>

#include "base/file.h"
#include "kv/seal.h"
#include "kv/sequence.h"

namespace rotaq {
namespace detail {
namespace {

constexpr std::array<char, 8> kMagic{'R', 'O', 'T', 'A', 'Q', 'K', 'V', '\n'};
constexpr uint32_t kVersion = 1;
constexpr uint64_t kMaxPosition = uint64_t{1} << 48;

enum class Kind : uint8_t { exact, coded, coded_with_new_balance };

void write_format(const PageFormat& format, ByteWriter& writer) {
  const KVOptions& options = format.options;
  writer.put(static_cast<uint32_t>(format.heads));
  writer.put(static_cast<uint32_t>(format.keys.dim()));
  writer.put(static_cast<uint32_t>(format.values.dim()));
  writer.put(options.key_bits);
  writer.put(options.value_bits);
  writer.put(options.method);
  writer.put(options.rotation);
  writer.put(options.seed);
  writer.put<uint8_t>(options.center ? 1 : 0);
  writer.put<uint8_t>(options.balance ? 1 : 0);
  writer.put<uint64_t>(options.exact_first);
  writer.put<uint64_t>(options.exact_recent);
}

std::shared_ptr<const PageFormat> read_format(ByteReader& reader) {
  const auto flag = [&] {
    const auto byte = reader.get<uint8_t>();
    reader.expect(byte <= 1, "a flag that is neither 0 nor 1");
    return byte == 1;
  };
  const auto [heads, key_dim, value_dim] = reader.get<std::array<uint32_t, 3>>();
  const KVOptions options{reader.get<double>(),
                          reader.get<double>(),
                          reader.get<Method>(),
                          reader.get<Rotation>(),
                          reader.get<uint64_t>(),
                          flag(),
                          flag(),
                          reader.get<uint64_t>(),
                          reader.get<uint64_t>(),
                          value_dim};
  try {
    return PageFormat::make(heads, key_dim, options);
  } catch (const std::invalid_argument& error) {
    reader.expect(false, error.what());
    throw;
  }
}

template <class T>
bool all_within(const T* values, size_t count, double least, double most) {
  return std::all_of(values, values + count, [&](T stored) {
    if constexpr (std::is_same_v<T, Bfloat>) {
      return stored.value() >= least && stored.value() <= most;
    } else {
      return stored >= least && stored <= most;
    }
  });
}

// Any bits are valid codes; only the floats need bounds, which no accepted input reaches.
bool has_valid_floats(const PageFormat& format, const Page& page, size_t head) {
  if (!page.coded) {
    return all_within(format.exact_head(page, head).key_scales, 2 * page.capacity, 0,
                      kMaxHeadNorm / 32000);
  }
  const auto valid_scales = [&](const PageCodec& codec, size_t at) {
    return all_within(PageCodec::scales(page.head(head) + at, 0),
                      codec.parts().size() * kPageTokens, 0, 1e4 * kMaxHeadNorm);
  };
  return valid_scales(format.keys, 0) && valid_scales(format.values, format.values_at()) &&
         all_within(format.mean(page, head), format.options.center ? format.keys.dim() : 0,
                    -2 * kMaxHeadNorm, 2 * kMaxHeadNorm);
}

// The page's bytes, without what cropped tokens have left in an exact one.
void write_page(const PageFormat& format, const Slot& slot, ByteWriter& writer) {
  Page page = *slot.page;
  const std::array<float, kMaxHeadDim> zeros{};
  for (size_t token = slot.count; !page.coded && token < page.capacity; ++token) {
    for (size_t head = 0; head < format.heads; ++head) {
      format.write(zeros.data(), zeros.data(), page, head, token);
    }
  }
  writer.put_raw({page.bytes.data(), format.heads * page.head_bytes});
}

std::shared_ptr<Page> read_page(const PageFormat& format, bool coded, size_t position,
                                ByteReader& reader) {
  const Bytes bytes = reader.get_raw(
      format.heads *
      (coded ? format.coded_head_bytes() : format.exact_head_bytes(format.capacity_at(position))));
  auto page = coded ? format.new_coded_page() : format.new_exact_page(position);
  std::ranges::copy(bytes, page->bytes.begin());
  for (size_t head = 0; head < format.heads; ++head) {
    reader.expect(has_valid_floats(format, *page, head), "a scale or mean out of range");
  }
  return page;
}

std::shared_ptr<const Balance> read_balance(const PageFormat& format, size_t position,
                                            ByteReader& reader) {
  Balance balance{reader.get<uint64_t>(), reader.get_array<std::vector<Bfloat>>()};
  reader.expect(
      format.options.balance && balance.first <= position &&
          balance.factors.size() == format.heads * format.keys.dim() &&
          all_within(balance.factors.data(), balance.factors.size(), 1 / kMaxFactor, kMaxFactor),
      "a balance out of range");
  return std::make_shared<const Balance>(std::move(balance));
}

Sequence parse(Bytes bytes, const std::string& source) {
  require<FormatError>(
      bytes.size() >= kMagic.size() && std::equal(kMagic.begin(), kMagic.end(), bytes.begin()),
      source, " is not a rotaq KV cache");
  ByteReader whole(bytes, source);
  whole.get_raw(kMagic.size());
  const auto version = whole.get<uint32_t>();
  require<FormatError>(version == kVersion, source, " has format version ", version,
                       ", and this rotaq reads version ", kVersion);
  ByteReader body(whole.get_raw(std::max(whole.remaining(), sizeof(uint64_t)) - sizeof(uint64_t)),
                  source);
  const auto stored = whole.get<uint64_t>();
  whole.expect(stored == checksum(bytes.first(bytes.size() - sizeof stored)), "its checksum");
  return Sequence::read(body);
}

}  // namespace

void Sequence::write(ByteWriter& writer) const {
  write_format(*format_, writer);
  writer.put<uint64_t>(start_);
  writer.put_array(query_energy_);
  const Balance* written = nullptr;
  for (const Slot& slot : slots_) {
    const Balance* balance = slot.page->balance.get();
    const bool fresh = balance != nullptr && balance != std::exchange(written, balance);
    writer.put(fresh ? Kind::coded_with_new_balance : slot.page->coded ? Kind::coded : Kind::exact);
    writer.put(static_cast<uint8_t>(slot.count));
    if (fresh) {
      writer.put<uint64_t>(balance->first);
      writer.put_array(balance->factors);
    }
    write_page(*format_, slot, writer);
  }
}

Sequence Sequence::read(ByteReader& reader) {
  Sequence sequence(read_format(reader));
  const PageFormat& format = sequence.format();
  sequence.start_ = reader.get<uint64_t>();
  reader.expect(sequence.start_ <= kMaxPosition, "its first position");
  const auto& energy = sequence.query_energy_ = reader.get_array<std::vector<float>>();
  reader.expect((energy.empty() || energy.size() == format.heads * format.keys.dim()) &&
                    all_within(energy.data(), energy.size(), 0, 2 * kMaxHeadNorm * kMaxHeadNorm),
                "the queries' energy");

  std::shared_ptr<const Balance> balance;
  bool recent = false;   // Whether the exact recent pages have begun.
  bool partial = false;  // Whether the page before is exact and has room.
  while (reader.remaining() > 0) {
    const size_t position = sequence.size();
    const auto kind = reader.get<Kind>();
    const auto count = reader.get<uint8_t>();
    const bool coded = kind != Kind::exact;
    const bool early = position < format.options.exact_first;
    reader.expect(kind <= Kind::coded_with_new_balance && !partial && !(coded && (early || recent)),
                  "pages out of order");
    reader.expect(count > 0 && count <= format.capacity_at(position), "a page's count of tokens");
    if (kind == Kind::coded_with_new_balance) balance = read_balance(format, position, reader);
    reader.expect(!coded || format.options.balance == (balance != nullptr), "a missing balance");
    auto page = read_page(format, coded, position, reader);
    if (coded) page->balance = balance;
    recent = !coded && !early;
    partial = !coded && count < page->capacity;
    sequence.slots_.push_back({std::move(page), position, count});
  }
  reader.expect(!sequence.may_seal_after(0), "too many exact pages");
  return sequence;
}

}  // namespace detail

std::vector<uint8_t> KVCache::to_bytes() const {
  detail::ByteWriter writer;
  writer.put(detail::kMagic);
  writer.put(detail::kVersion);
  snapshot().write(writer);
  writer.put(detail::checksum(writer.bytes()));
  return writer.take();
}

KVCache KVCache::from_bytes(std::span<const uint8_t> bytes) {
  return KVCache(detail::parse(bytes, "KVCache.from_bytes: the data"));
}

void KVCache::save(const std::filesystem::path& path) const {
  detail::Replacement replacement(path);
  replacement.file().write(0, to_bytes());
  replacement.commit();
}

KVCache KVCache::load(const std::filesystem::path& path) {
  const detail::File file(path, detail::File::Access::read);
  detail::Buffer<uint8_t> bytes(file.size());
  bytes.resize(file.read(0, bytes));
  return KVCache(detail::parse(bytes, "KVCache.load: " + detail::text_of(path)));
}

}  // namespace rotaq
