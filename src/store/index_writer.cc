#include <algorithm>
#include <utility>

#include "store/index_format.h"

namespace rotaq::detail {
namespace {

Payload prefix(const Part& part, size_t bytes) { return {{part.read(), bytes}}; }

// The last block is copied row by row, since a writer may be using the rest of it.
Payload blocks_of(const BlockLayout& layout, const Segment& segment) {
  const size_t whole = segment.rows / kBlockRows * kBlockRows;
  Payload payload = prefix(*segment.blocks, layout.bytes_for(whole));
  payload.tail.resize(layout.bytes_for(segment.rows - whole));
  for (size_t row = whole; row < segment.rows; ++row) {
    layout.copy_row(segment.blocks->read(), row, payload.tail.data(), row - whole);
  }
  return payload;
}

Payload removals_of(const Segment& segment) {
  Payload payload;
  payload.tail.resize(segment.removed > 0 ? ceil_div(segment.rows, 8) : 0);
  for (size_t row = 0; row < segment.rows && segment.removed > 0; ++row) {
    if (!segment.is_live(row)) payload.tail[row / 8] |= 1U << (row % 8);
  }
  return payload;
}

template <class Object>
Payload written(const Object& object) {
  ByteWriter writer;
  object.write(writer);
  return {{}, writer.take()};
}

}  // namespace

IndexWriter::IndexWriter(const Snapshot& snapshot, const Contents& before)
    : before_(before), length_(std::max<uint64_t>(before.header.length, sizeof(Header))) {
  after_.extents = before.extents;
  snapshot.codec().write(description_);
  description_.put(snapshot.metric());
  description_.put<uint8_t>(snapshot.schema->options.center);
  description_.put(snapshot.id_type);
  description_.put(snapshot.label_type);
  description_.put<uint8_t>(snapshot.ids_given);
  description_.put(snapshot.next_id);
  description_.put(snapshot.rows_encoded);
  put_extent({snapshot.centres, 0, 0}, [&] { return written(*snapshot.centres); });
  description_.put<uint64_t>(snapshot.segments.size());
  for (const Segment& segment : snapshot.segments) put_segment(snapshot, segment);
  after_.description = description_.take();

  const size_t table = sizeof(uint64_t) + after_.extents.size() * sizeof(Extent);
  const uint64_t manifest = Extent{table + after_.description.size(), 0}.padded();
  length_ += manifest;
  used_ += manifest;
}

template <class Make>
void IndexWriter::put_extent(Holding holding, const Make& make) {
  const auto known = before_.holdings.find(holding);
  uint32_t number = known != before_.holdings.end() ? known->second : kNoExtent;
  if (number == kNoExtent && !holding.object.expired()) {
    if (Payload payload = make(); payload.size() > 0) {
      number = static_cast<uint32_t>(after_.extents.size());
      length_ += after_.extents.emplace_back(Extent{payload.size(), 0}).padded();
      payloads_.push_back(std::move(payload));
    }
  }
  description_.put(number);
  if (number == kNoExtent) return;
  used_ += after_.extents[number].padded();
  after_.holdings.emplace(std::move(holding), number);
}

void IndexWriter::put_keys(const std::shared_ptr<const KeyColumn>& keys, size_t count) {
  description_.put(keys->form());
  description_.put(keys->first());
  put_extent({keys, 0, count},
             [&] { return prefix(keys->values(), count * KeyColumn::value_bytes(keys->form())); });
  put_extent({keys, 1, count}, [&] { return prefix(keys->text(), keys->text_bytes(count)); });
}

void IndexWriter::put_segment(const Snapshot& snapshot, const Segment& segment) {
  description_.put<uint64_t>(segment.rows);
  description_.put<uint8_t>(segment.sorted);
  put_extent({segment.blocks, 0, segment.rows},
             [&] { return blocks_of(snapshot.layout(), segment); });
  put_keys(segment.ids, segment.rows);
  description_.put<uint64_t>(segment.label_count);
  if (segment.label_count > 0) {
    put_keys(segment.label_names, segment.label_count);
    put_extent({segment.labels, 0, segment.rows},
               [&] { return prefix(*segment.labels, segment.rows * sizeof(uint32_t)); });
  }
  put_extent(holding_of_removals(segment), [&] { return removals_of(segment); });
  put_extent({segment.cells, 0, 0}, [&] { return written(*segment.cells); });
}

Contents IndexWriter::write(const WriteAt& write) {
  uint64_t offset = std::max<uint64_t>(before_.header.length, sizeof(Header));
  for (size_t i = 0; i < payloads_.size(); ++i) {
    Extent& extent = after_.extents[before_.extents.size() + i];
    extent = write_extent(payloads_[i], offset, write);
    offset += extent.padded();
  }
  ByteWriter table;
  table.put_array(after_.extents);
  after_.extents.push_back(write_extent({table.bytes(), after_.description}, offset, write));
  after_.header = {Header::kMagic, Header::kVersion, length_, after_.extents.back()};
  after_.header.checksum = after_.header.own_checksum();
  return std::move(after_);
}

}  // namespace rotaq::detail
