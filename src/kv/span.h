#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kv/page.h"
#include "kv/turn.h"

namespace rotaq::detail {

// A span's logits for a tile of queries stay in the second-level cache between the two passes.
inline constexpr size_t kSpanPages = 32;
inline constexpr size_t kTileRows = 48;

// The attention of a tile of queries to some of the tokens. Row r's result is its sum over
// totals[r], both in units of e^peaks[r]. Two of them merge into that for all their tokens.
//
// A sum has the coded values' columns first, which are rotated back only once, at the end, and then
// the exact values' channels.
struct Softmax {
  void reset(const PageFormat& format, size_t rows);
  // Brings a row to the unit of a peak that is no lower.
  void rescale(size_t row, float peak);
  void merge(const Softmax& other);
  // Joins the sink's logit, which may be kHidden, and writes one row's result.
  void finish(const PageFormat& format, size_t row, float sink, float* out);

  [[nodiscard]] Strided<float> sums() { return {values.data(), width}; }

  std::vector<float> peaks;
  std::vector<float> totals;
  size_t width = 0;
  Buffer<float> values;
};

// Up to kTileRows scaled queries for one KV head, padded with zeros to a multiple of 16 values.
struct Tile {
  size_t head;
  Strided<const float> queries;
  size_t rows;
  float softcap;  // Zero for none.
};

struct PageRef {
  const Page* page;
  const Turn* turn = nullptr;  // Null unless its tokens have moved.
};

// Up to kSpanPages pages that are all exact, or all coded with one balance. Bit t of visible[p][r]
// says whether row r sees token t of page p.
struct Span {
  std::span<const Page* const> pages;
  Strided<const uint64_t> visible;
  std::span<const PageRef> following;  // What is likely to be read next.
};

// Adds the span's tokens to `softmax`: one pass over the keys, then one over the values.
void attend_span(const PageFormat& format, const Tile& tile, const Span& span, Softmax& softmax);

}  // namespace rotaq::detail
