#include "layer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/check.h"
#include "rotary.h"

namespace rotaq::llama {
namespace {

using detail::Cell;
using detail::CellCache;
using detail::CellSet;
using detail::Input;
using detail::require;

constexpr std::string_view kOperation = "attention";

// Whether the view has all of each row, from a stream's first cell on.
bool is_plain_view(const ggml_tensor& view) {
  const ggml_tensor& root = root_of(view);
  return view.ne[0] * view.ne[2] == root.ne[0] && view.nb[0] == root.nb[0] &&
         view.nb[1] == root.nb[1] && view.nb[2] == view.ne[0] * view.nb[0] &&
         view.nb[3] == root.nb[2] && view.view_offs % root.nb[2] == 0;
}

size_t first_stream(const ggml_tensor& view) { return view.view_offs / root_of(view).nb[2]; }

Input queries_of(const ggml_tensor& queries, size_t slice) {
  const Rows rows(static_cast<const char*>(queries.data) + slice * queries.nb[3], Scalar::float32,
                  queries.ne[1], queries.ne[0], static_cast<ptrdiff_t>(queries.nb[1]));
  return {{rows, static_cast<size_t>(queries.ne[2]), static_cast<ptrdiff_t>(queries.nb[2])},
          kOperation,
          "queries"};
}

AttentionOptions options_of(const AttentionNode& node) {
  AttentionOptions options{.scale = node.scale};
  if (node.softcap != 0) options.softcap = node.softcap;
  if (node.sinks != nullptr) {
    options.sinks = {static_cast<const float*>(node.sinks->data),
                     static_cast<size_t>(node.sinks->ne[0])};
  }
  return options;
}

}  // namespace

void Layer::check(const AttentionNode& node) {
  require(&root_of(node.keys) != &root_of(node.values),
          "its values are part of its keys (latent attention)");
  require(node.max_bias == 0, "it adds a position bias to the logits (ALiBi)");
  const bool known =
      side_of(node.keys) == Side::keys && side_of(node.values) == Side::values &&
      is_plain_view(node.keys) && is_plain_view(node.values) &&
      std::ranges::equal(std::span(node.keys.ne).last<3>(), std::span(node.values.ne).last<3>()) &&
      first_stream(node.keys) == first_stream(node.values) && node.queries.type == GGML_TYPE_F32 &&
      node.queries.nb[0] == sizeof(float) && node.mask != nullptr &&
      node.mask->type == GGML_TYPE_F16 && node.mask->ne[2] == 1 &&
      (node.cells == nullptr ||
       (node.cells->type == GGML_TYPE_I32 && ggml_is_contiguous(node.cells) &&
        node.cells->ne[0] == node.mask->ne[0])) &&
      node.out.src[6] == nullptr;
  require(known, "its attention is of an unknown kind");
}

Layer::Layer(const AttentionNode& node, KVOptions options) : cells_(root_of(node.keys).ne[1]) {
  options.value_dim = node.values.ne[0];
  streams_.assign(root_of(node.keys).ne[2],
                  CellCache(detail::PageFormat::make(node.keys.ne[2], node.keys.ne[0], options)));
}

size_t Layer::bytes(std::unordered_set<const void*>& counted) const {
  size_t total = waiting_[0].bytes.capacity() + waiting_[1].bytes.capacity();
  for (const CellCache& stream : streams_) total += stream.bytes(counted);
  return total;
}

Input Layer::input(Side side, const Waiting& from, size_t first, size_t count) const {
  const auto head_bytes = static_cast<ptrdiff_t>(dim(side) * size_of(from.type));
  const Rows rows(from.bytes.data(), from.type, from.rows.size(), dim(side),
                  head_bytes * static_cast<ptrdiff_t>(format().heads));
  return {{rows.slice(first, count), format().heads, head_bytes},
          kOperation,
          side == Side::keys ? "keys" : "values"};
}

template <class Body>
void Layer::each_stream(std::span<const size_t> rows, const Body& body) {
  for (size_t first = 0; first < rows.size();) {
    const size_t stream = rows[first] / cells_;
    std::vector<Cell> cells;
    for (size_t i = first; i < rows.size() && rows[i] / cells_ == stream; ++i) {
      cells.push_back(static_cast<Cell>(rows[i] % cells_));
    }
    body(streams_.at(stream), cells, first);
    first += cells.size();
  }
}

void Layer::set_rows(Side side, const ggml_tensor& node) {
  const ggml_tensor& source = *node.src[0];
  const ggml_tensor& indices = *node.src[1];
  require(source.ne[0] == static_cast<int64_t>(width(side)) && ggml_n_dims(&source) <= 2 &&
              (source.type == GGML_TYPE_F32 || source.type == GGML_TYPE_F16) &&
              indices.type == GGML_TYPE_I64 && ggml_is_contiguous(&indices) &&
              node.view_offs == 0 && node.nb[1] == row_bytes(side),
          "the cache is written in an unknown way");
  if (!waiting(side).rows.empty()) flush();
  Waiting& added = waiting(side);
  added.type = source.type == GGML_TYPE_F32 ? Scalar::float32 : Scalar::float16;
  const size_t size = width(side) * size_of(added.type);
  added.bytes.reserve(source.ne[1] * size);
  for (int64_t t = 0; t < source.ne[1]; ++t) {
    const auto* row = static_cast<const uint8_t*>(source.data) + t * source.nb[1];
    added.bytes.insert(added.bytes.end(), row, row + size);
    added.rows.push_back(static_cast<const int64_t*>(indices.data)[t]);
  }
}

void Layer::attend(const AttentionNode& node, std::span<const CellSet> seen) {
  const auto tokens = static_cast<size_t>(node.queries.ne[1]);
  const auto stream_of = [&](size_t slice) {
    return first_stream(node.keys) + slice % node.keys.ne[3];
  };
  // Nearly always each query has brought one row, and sees it.
  bool own = complete_rows() == seen.size();
  for (size_t i = 0; own && i < seen.size(); ++i) {
    const size_t row = waiting(Side::keys).rows[i];
    own = row / cells_ == stream_of(i / tokens) && seen[i].has(row % cells_);
  }
  if (!own) flush();
  const auto [keys, values] = std::exchange(waiting_, {});
  if (node.keys.ne[3] < node.queries.ne[3]) {  // No slice may read what a later one replaces.
    each_stream(keys.rows, [](CellCache& stream, const auto& cells, size_t /*first*/) {
      stream.erase(CellSet(cells));
    });
  }
  for (size_t first = 0; first < seen.size(); first += tokens) {
    const size_t slice = first / tokens;
    const detail::CellQueries queries{
        queries_of(node.queries, slice), seen.subspan(first, tokens), options_of(node),
        reinterpret_cast<float*>(static_cast<char*>(node.out.data) + slice * node.out.nb[3])};
    if (!own) {
      streams_.at(stream_of(slice)).attend(queries);
      continue;
    }
    each_stream(std::span(keys.rows).subspan(first, tokens),
                [&](CellCache& stream, const auto& cells, size_t /*first*/) {
                  stream.extend(cells, input(Side::keys, keys, first, tokens),
                                input(Side::values, values, first, tokens), queries);
                });
  }
}

void Layer::shift(const ggml_tensor& node) {
  const ggml_tensor& distances = *node.src[1];
  const auto rows = static_cast<int64_t>(cells_ * streams_.size());
  flush();
  try {
    require(node.ne[1] == static_cast<int64_t>(format().heads) && node.ne[2] == rows &&
                ggml_nelements(&distances) == rows,
            "the context shift is of an unknown kind");
    const auto* next = static_cast<const int32_t*>(distances.data);
    for (CellCache& stream : streams_) {
      stream.move({std::exchange(next, next + cells_), cells_},
                  [&](int64_t distance) { return turn_of(node, dim(Side::keys), distance); });
    }
  } catch (...) {
    clear();  // llama.cpp goes on after a failed shift, and must not find unmoved keys.
    throw;
  }
}

void Layer::get(Side side, size_t first, size_t count, uint16_t* rows) {
  flush();
  for (size_t done = 0, step = 0; done < count; done += step) {
    const size_t cell = (first + done) % cells_;
    step = std::min(count - done, cells_ - cell);
    streams_.at((first + done) / cells_).read(side, cell, step, rows + done * width(side));
  }
}

void Layer::set(Side side, size_t first, size_t count, const void* rows) {
  // Keys after values belong to another restore.
  const bool anew = side == Side::keys && !waiting(Side::values).rows.empty();
  if (anew || waiting(side).type != Scalar::float16) flush();
  Waiting& added = waiting(side);
  const auto* bytes = static_cast<const uint8_t*>(rows);
  added.bytes.insert(added.bytes.end(), bytes, bytes + count * row_bytes(side));
  for (size_t i = 0; i < count; ++i) added.rows.push_back(first + i);
}

size_t Layer::complete_rows() const {
  return waiting_[0].rows == waiting_[1].rows ? waiting_[0].rows.size() : 0;
}

void Layer::flush() {
  const std::array<Waiting, 2> taken = std::exchange(waiting_, {});
  const Waiting& keys = taken[0];
  const Waiting& values = taken[1];
  for (const Waiting& side : taken) {
    each_stream(side.rows, [](CellCache& stream, const auto& cells, size_t /*first*/) {
      stream.erase(CellSet(cells));
    });
  }
  // The keys of a restore that broke off may come before those of the values.
  if (keys.rows.size() < values.rows.size() ||
      !std::equal(values.rows.rbegin(), values.rows.rend(), keys.rows.rbegin())) {
    return;
  }
  const size_t skipped = keys.rows.size() - values.rows.size();
  each_stream(values.rows, [&](CellCache& stream, const auto& cells, size_t first) {
    stream.write(cells, input(Side::keys, keys, skipped + first, cells.size()),
                 input(Side::values, values, first, cells.size()));
  });
}

void Layer::erase(size_t first, size_t count) {
  flush();
  waiting(Side::keys).rows.resize(count);
  std::iota(waiting(Side::keys).rows.begin(), waiting(Side::keys).rows.end(), first);
  flush();
}

void Layer::copy_stream(size_t from, size_t to) {
  flush();
  streams_.at(to) = streams_.at(from);
}

void Layer::clear() {
  waiting_ = {};
  for (CellCache& stream : streams_) stream.clear();
}

}  // namespace rotaq::llama
