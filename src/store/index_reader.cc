#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "codec/code_format.h"
#include "store/index_format.h"

namespace rotaq::detail {
namespace {

// A checksum shows that bytes are as they were written. These show that they are safe to use,
// whoever wrote them.
using Validate = std::function<bool(Bytes)>;

template <class T>
std::span<const T> values_in(Bytes bytes) {
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

Validate valid_blocks(const BlockLayout& layout, size_t rows, size_t centres) {
  return [=](Bytes bytes) {
    bool valid = true;
    for (size_t row = 0; row < rows; ++row) {
      const RowFactors factors = layout.factors(bytes.data(), row);
      for (const float scale : factors.scales) valid &= scale >= 0 && scale <= kMaxStored;
      valid &= std::isfinite(factors.term) && factors.centre < centres;
    }
    return valid;
  };
}

Validate valid_text_ends(uint64_t text_bytes) {
  return [=](Bytes bytes) {
    uint64_t last = 0;
    for (const uint64_t end : values_in<uint64_t>(bytes)) {
      if (end - std::exchange(last, end) > kMaxKeyBytes) return false;
    }
    return last == text_bytes;
  };
}

class IndexReader {
 public:
  IndexReader(const IndexSource& source, Contents& contents)
      : source_(source), contents_(contents), manifest_({}, source.name) {
    const Header& header = contents.header;
    manifest_part_ =
        part_at(header.length - header.manifest.padded(), header.manifest, "manifest", {});
    manifest_ = ByteReader({manifest_part_->read(), header.manifest.bytes}, source.name);
    contents.extents = manifest_.get_array<std::vector<Extent>>();
    const Bytes description =
        Bytes(manifest_part_->read(), header.manifest.bytes).last(manifest_.remaining());
    contents.description.assign(description.begin(), description.end());
    taken_.resize(contents.extents.size());
    contents.extents.push_back(header.manifest);
    offsets_ = {sizeof(Header)};
    for (const Extent& extent : contents.extents) {
      manifest_.expect(extent.bytes <= header.length - offsets_.back(), "an extent past its end");
      offsets_.push_back(offsets_.back() + extent.padded());
    }
    manifest_.expect(offsets_.back() == header.length, "its length");
  }

  std::shared_ptr<Snapshot> read() {
    auto codec = Codec::read(manifest_);
    const auto metric = get_enum(Metric::l2);
    const bool center = get_enum<uint8_t>(1) != 0;
    auto snapshot =
        std::make_shared<Snapshot>(std::make_shared<Schema>(std::move(codec), metric, center));
    snapshot->id_type = get_enum(KeyType::string);
    snapshot->label_type = get_enum(KeyType::string);
    snapshot->ids_given = get_enum<uint8_t>(1) != 0;
    snapshot->next_id = get_count(0, uint64_t{1} << 63, "its next id");
    snapshot->rows_encoded = get_count(0, uint64_t{1} << 56, "its count of rows");
    snapshot->centres = get_object<Centres>("centres", [&](ByteReader& reader) {
      return Centres::read(reader, snapshot->codec().rotated_dim(), metric);
    });
    manifest_.expect(snapshot->centres != nullptr, "its centres");

    size_t rows = 0;
    for (auto left = manifest_.get<uint64_t>(); left > 0; --left) {
      Segment segment = get_segment(*snapshot);
      manifest_.expect((rows += segment.live()) < kMaxRows, "its count of rows");
      manifest_.expect(
          !segment.cells || snapshot->segments.empty() || snapshot->segments.back().cells,
          "the order of its segments");
      snapshot->segments.push_back(std::move(segment));
    }
    manifest_.expect(manifest_.remaining() == 0, "the length of its manifest");
    check_unused(*snapshot);
    return snapshot;
  }

 private:
  template <class Enum>
  Enum get_enum(Enum last) {
    const auto value = manifest_.get<Enum>();
    manifest_.expect(value <= last, "its settings");
    return value;
  }

  uint64_t get_count(uint64_t least, uint64_t most, std::string_view what) {
    const auto count = manifest_.get<uint64_t>();
    manifest_.expect(count >= least && count <= most, what);
    return count;
  }

  // No extent serves twice, so memory stays within the file's size.
  uint32_t get_number() {
    const auto number = manifest_.get<uint32_t>();
    if (number == kNoExtent) return number;
    manifest_.expect(number < taken_.size() && !taken_[number], "the number of an extent");
    taken_[number] = true;
    return number;
  }

  [[nodiscard]] uint64_t bytes_in(uint32_t number) const {
    return number == kNoExtent ? 0 : contents_.extents[number].bytes;
  }

  [[nodiscard]] SharedPart part_at(uint64_t offset, const Extent& extent, std::string_view what,
                                   Validate validate) const {
    auto check = [extent, what, name = source_.name, validate = std::move(validate)](uint64_t sum,
                                                                                     Bytes bytes) {
      if (sum != extent.checksum)
        ByteReader::expect_intact(false, name, concat("checksum of its ", what));
      if (validate && !validate(bytes))
        ByteReader::expect_intact(false, name, concat("a value in its ", what));
    };
    if (source_.mapping) {
      const Bytes padded = source_.mapping->bytes().subspan(offset, extent.padded());
      return std::make_shared<Part>(source_.mapping, padded.first(extent.bytes),
                                    [=](Bytes bytes) { check(checksum_extent(padded), bytes); });
    }
    auto part = std::make_shared<Part>(extent.bytes);
    part->expect_use(extent.bytes);
    check(read_extent(offset, extent.padded(), source_.read, part->write()),
          {part->read(), extent.bytes});
    return part;
  }

  [[nodiscard]] SharedPart part(uint32_t number, uint64_t bytes, std::string_view what,
                                Validate validate = {}) const {
    if (bytes_in(number) != bytes) manifest_.expect(false, concat("the size of its ", what));
    if (bytes == 0) return std::make_shared<Part>(0);
    return part_at(offsets_[number], contents_.extents[number], what, std::move(validate));
  }

  void note(Holding holding, uint32_t number) {
    if (number != kNoExtent) contents_.holdings.emplace(std::move(holding), number);
  }

  // Null if there is none.
  template <class Object, class Read>
  std::shared_ptr<const Object> get_object(std::string_view what, const Read& read) {
    const uint32_t number = get_number();
    if (number == kNoExtent) return nullptr;
    const SharedPart bytes = part(number, bytes_in(number), what);
    ByteReader reader({bytes->read(), bytes->capacity()}, source_.name);
    auto object = std::make_shared<const Object>(read(reader));
    reader.expect(reader.remaining() == 0, what);
    note({object, 0, 0}, number);
    return object;
  }

  std::shared_ptr<const KeyColumn> get_keys(KeyType type, size_t count, std::string_view what) {
    using Form = KeyColumn::Form;
    const auto form = get_enum(Form::text);
    const auto first = manifest_.get<int64_t>();
    manifest_.expect(type != KeyType::none && (form == Form::text) == (type == KeyType::string) &&
                         (form != Form::counted || first <= std::numeric_limits<int64_t>::max() -
                                                                static_cast<int64_t>(count - 1)),
                     what);
    const uint32_t values = get_number();
    const uint32_t text = get_number();
    const uint64_t text_bytes = form == Form::text ? bytes_in(text) : 0;
    auto keys = std::make_shared<KeyColumn>(
        form, first, count,
        part(values, count * KeyColumn::value_bytes(form), what,
             form == Form::text ? valid_text_ends(text_bytes) : Validate()),
        part(text, text_bytes, what));
    note({keys, 0, count}, values);
    note({keys, 1, count}, text);
    return keys;
  }

  void get_labels(const Snapshot& snapshot, Segment& segment) {
    segment.label_count = get_count(0, segment.rows, "its count of labels");
    if (segment.label_count == 0) return;
    segment.label_names = get_keys(snapshot.label_type, segment.label_count, "labels");
    const uint32_t number = get_number();
    segment.labels = part(number, segment.rows * sizeof(uint32_t), "labels",
                          [most = segment.label_count](Bytes bytes) {
                            return std::ranges::max(values_in<uint32_t>(bytes)) <= most;
                          });
    note({segment.labels, 0, segment.rows}, number);
  }

  void get_removals(Segment& segment) {
    const uint32_t number = get_number();
    if (number == kNoExtent) return;
    const SharedPart marks = part(number, ceil_div(segment.rows, 8), "removals");
    for (size_t first = 0; first < segment.rows; first += 64) {
      for (uint64_t bits = marks->read<uint64_t>()[first / 64]; bits != 0; bits &= bits - 1) {
        manifest_.expect(first + std::countr_zero(bits) < segment.rows, "its removals");
        segment.remove(first + std::countr_zero(bits));
      }
    }
    if (segment.removed > 0) note(holding_of_removals(segment), number);
  }

  Segment get_segment(const Snapshot& snapshot) {
    Segment segment;
    segment.capacity = segment.rows = get_count(1, kMaxRows - 1, "its count of rows");
    segment.sorted = get_enum<uint8_t>(1) != 0;
    const uint32_t number = get_number();
    segment.blocks = part(number, snapshot.layout().bytes_for(segment.rows), "codes",
                          valid_blocks(snapshot.layout(), segment.rows, snapshot.centres->size()));
    note({segment.blocks, 0, segment.rows}, number);
    segment.ids = get_keys(snapshot.id_type, segment.rows, "ids");
    get_labels(snapshot, segment);
    get_removals(segment);
    segment.cells = get_object<Cells>("partitions", [&](ByteReader& reader) {
      return Cells::read(reader, segment.rows, snapshot.codec().rotated_dim());
    });
    return segment;
  }

  // Damage to what earlier saves left behind harms nothing, but shows that the disk is failing.
  void check_unused(Snapshot& snapshot) const {
    constexpr std::string_view kWhat = "earlier versions";
    for (uint32_t number = 0; number < taken_.size(); ++number) {
      if (taken_[number]) continue;
      const Extent& extent = contents_.extents[number];
      if (source_.mapping) {
        snapshot.unused.push_back(part(number, extent.bytes, kWhat));
      } else if (read_extent(offsets_[number], extent.padded(), source_.read, nullptr) !=
                 extent.checksum) {
        manifest_.expect(false, concat("checksum of its ", kWhat));
      }
    }
  }

  const IndexSource& source_;
  Contents& contents_;
  SharedPart manifest_part_;
  ByteReader manifest_;
  std::vector<uint64_t> offsets_;
  std::vector<bool> taken_;
};

}  // namespace

void check_header(const Header& header, const IndexSource& source) {
  require<FormatError>(header.magic == Header::kMagic, source.name, " is not a rotaq index");
  const auto expect = [&](bool holds, std::string_view damage) {
    ByteReader::expect_intact(holds, source.name, damage);
  };
  expect(source.size >= sizeof header, "it ends too early");
  expect(header.checksum == header.own_checksum(), "checksum of its header");
  require<FormatError>(header.version == Header::kVersion, source.name, " has format ",
                       header.version, ", which needs a newer rotaq");
  expect(header.length <= source.size, "it ends too early");
  expect(header.length % kCacheLine == 0 && header.length > sizeof header &&
             header.manifest.bytes > 0 && header.manifest.bytes <= header.length - sizeof header,
         "its length");
}

std::shared_ptr<Snapshot> read_index(const IndexSource& source, Contents& contents) {
  return IndexReader(source, contents).read();
}

}  // namespace rotaq::detail
