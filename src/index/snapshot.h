#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "codec/codec.h"
#include "index/block_layout.h"
#include "index/centres.h"
#include "index/keys.h"
#include "index/segment.h"
#include "rotaq/index.h"

namespace rotaq::detail {

// What never changes in an index.
struct Schema {
  Schema(std::shared_ptr<const Codec> codec, Metric metric, bool center);

  std::shared_ptr<const Codec> codec;
  IndexOptions options;
  BlockLayout layout;
};

struct Place {
  uint32_t segment;
  uint32_t row;

  auto operator<=>(const Place&) const = default;
};

// An index at one moment. Readers share one; a writer changes a copy and then publishes it.
struct Snapshot {
  explicit Snapshot(std::shared_ptr<const Schema> schema);

  [[nodiscard]] const Codec& codec() const { return *schema->codec; }
  [[nodiscard]] const BlockLayout& layout() const { return schema->layout; }
  [[nodiscard]] Metric metric() const { return schema->options.metric; }
  [[nodiscard]] bool partitioned() const { return !segments.empty() && segments.front().cells; }
  [[nodiscard]] size_t size() const;
  [[nodiscard]] size_t bytes() const;
  void verify() const;

  [[nodiscard]] std::optional<Place> find(KeyView id) const;
  // Calls found(i, place) for each of `ids` that exists, in no particular order.
  template <class Found>
  void find_each(const Keys& ids, const Found& found) const {
    std::vector<uint32_t> rows(size_of(ids));
    for (uint32_t s = 0; s < segments.size(); ++s) {
      segments[s].ids->find_all(ids, segments[s].rows, rows.data());
      for (size_t i = 0; i < rows.size(); ++i) {
        if (rows[i] != KeyColumn::kAbsent && segments[s].is_live(rows[i]))
          found(i, Place{s, rows[i]});
      }
    }
  }
  [[nodiscard]] KeyView id(Place place) const { return (*segments[place.segment].ids)[place.row]; }
  // The live rows of segments `first` to `end` - 1, in order.
  [[nodiscard]] std::vector<Place> live_places(size_t first, size_t end) const;

  std::shared_ptr<const Schema> schema;
  std::shared_ptr<const Centres> centres;
  // The partitioned ones, the sorted ones, and then those whose rows are in order of arrival.
  std::vector<Segment> segments;
  KeyType id_type = KeyType::none;
  KeyType label_type = KeyType::none;
  bool ids_given = false;
  uint64_t next_id = 0;            // The number of the next row that comes without an id.
  uint64_t rows_encoded = 0;       // Ever. It decides when centres are fitted.
  std::vector<SharedPart> unused;  // What else its mapped file holds, for `verify`.
};

// Decodes stored rows into the rotated space, a few at a time.
class RowDecoder {
 public:
  explicit RowDecoder(const Snapshot& snapshot) : snapshot_(snapshot) {}

  // The first `dims` coordinates of the rows' estimates. They last until the next call.
  Strided<float> rows(std::span<const Place> places, size_t dims);
  // The same without their centres.
  Strided<float> residuals(std::span<const Place> places, size_t dims);

 private:
  const Snapshot& snapshot_;
  std::vector<CodeRef> refs_;
  std::vector<RowFactors> factors_;
  Buffer<float> scales_;
  Buffer<float> rows_;
  CodecScratch scratch_;
};

}  // namespace rotaq::detail
