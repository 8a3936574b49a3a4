// A CellCache's tokens as rows of float16, which is how llama.cpp saves and restores them.
//
// Decoded keys get their old codes back only under their old mean and balance, and otherwise each
// restore would add the error of one more encoding. So a full page's rows carry those in their
// lowest bits. A channel's 64 bits, from the lowest cell up, are
//
//   mean (16) | factor (16) | check (32)
//
// To anyone else they are plain keys.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "base/parallel.h"
#include "kv/cell_cache.h"
#include "kv/seal.h"

namespace rotaq::detail {
namespace {

constexpr float kLargestHalf = 65504;

// The nearest float16 that is finite.
uint16_t to_half(float value) {
  // Adding a half leaves a subnormal's bits at the bottom. The product has a normal one's exponent.
  const float size = std::min(std::abs(value), kLargestHalf);
  const uint32_t bits = size < 0x1p-14F
                            ? std::bit_cast<uint32_t>(size + 0.5F) & 0x7FF
                            : (std::bit_cast<uint32_t>(size * 0x1p-112F) + 0x1000) >> 13;
  return static_cast<uint16_t>(bits | (std::bit_cast<uint32_t>(value) >> 16 & 0x8000));
}

uint64_t mark(Bfloat mean, Bfloat factor, size_t channel) {
  const uint64_t frame = mean.bits | uint64_t{factor.bits} << 16;
  return frame | (((frame | (channel + 1) << 32) * 0x9E3779B97F4A7C15) & ~uint64_t{0xFFFFFFFF});
}

// One side of a block, by token, head and channel.
struct HalfRows {
  void decode(const PageFormat& format, const CellBlock& block, Side wanted) {
    if (page == block.page && turn == block.turn && live == block.live && side == wanted) return;
    const size_t dim = (wanted == Side::keys ? format.keys : format.values).dim();
    page = nullptr;
    halves.resize(kPageTokens * format.heads * dim);
    floats.resize(kPageTokens * dim);
    for (size_t head = 0; head < format.heads; ++head) {
      read_block(format, block, wanted, head, {floats.data(), dim});
      each_bit(block.live, [&](size_t t) {
        const float* row = &floats[t * dim];
        std::transform(row, row + dim, &halves[(t * format.heads + head) * dim], to_half);
      });
    }
    if (wanted == Side::keys && block.page->coded && !block.turn && block.size() == kPageTokens) {
      add_marks(format, block);
    }
    page = block.page, turn = block.turn, live = block.live, side = wanted;
  }

  void add_marks(const PageFormat& format, const CellBlock& block) {
    const size_t dim = format.keys.dim();
    std::vector<uint64_t> marks(format.heads * dim);
    for (size_t i = 0; i < marks.size(); ++i) {
      marks[i] =
          mark(format.mean(*block.page, i / dim)[i % dim], block.page->balance->factors[i], i);
    }
    for (size_t t = 0; t < kPageTokens; ++t) {
      size_t rank = 0;
      for (size_t u = 0; u < kPageTokens; ++u) rank += block.cell(u) < block.cell(t) ? 1 : 0;
      uint16_t* row = &halves[t * marks.size()];
      for (size_t i = 0; i < marks.size(); ++i) row[i] = (row[i] & ~1U) | (marks[i] >> rank & 1);
    }
  }

  // While this holds the page, no cache changes it.
  std::shared_ptr<const Page> page;
  std::shared_ptr<const Turn> turn;
  uint64_t live = 0;
  Side side = Side::keys;
  std::vector<uint16_t> halves;
  std::vector<float> floats;
};

struct Frame {
  std::vector<Bfloat> means;
  std::vector<Bfloat> factors;
};

// What the marks of the first 64 keys say, if they have any.
std::optional<Frame> read_marks(const Heads& keys) {
  if (keys.first.type != Scalar::float16 || keys.tokens() < kPageTokens) return {};
  Frame frame;
  for (size_t i = 0; i < keys.heads * keys.dim(); ++i) {
    uint64_t bits = 0;
    for (size_t t = 0; t < kPageTokens; ++t) {
      const auto* key = static_cast<const uint16_t*>(keys.at(i / keys.dim(), t));
      bits |= uint64_t{key[i % keys.dim()] & 1U} << t;
    }
    const Bfloat mean{static_cast<uint16_t>(bits)};
    const Bfloat factor{static_cast<uint16_t>(bits >> 16)};
    const bool plausible = std::abs(mean.value()) <= 2 * kLargestHalf &&
                           factor.value() >= 1 / kMaxFactor && factor.value() <= kMaxFactor;
    if (bits != mark(mean, factor, i) || !plausible) return {};
    frame.means.push_back(mean);
    frame.factors.push_back(factor);
  }
  return frame;
}

}  // namespace

void CellCache::read(Side side, Cell first, size_t count, uint16_t* rows) const {
  const size_t width =
      format_->heads * (side == Side::keys ? format_->keys : format_->values).dim();
  std::fill_n(rows, count * width, 0);
  std::vector<Cell> cells(count);
  std::iota(cells.begin(), cells.end(), first);
  const CellSet wanted(cells);
  std::vector<const CellBlock*> found;
  each_list(*this, [&](const std::vector<CellBlock>& blocks) {
    for (const CellBlock& block : blocks) {
      if (block.among(wanted) != 0) found.push_back(&block);
    }
  });
  parallel_for(found.size(), [&](size_t index) {
    // The cells of sequences that grew together alternate, and are asked for one at a time.
    thread_local HalfRows last;
    const CellBlock& block = *found[index];
    last.decode(*format_, block, side);
    each_bit(block.among(wanted), [&](size_t t) {
      std::copy_n(&last.halves[t * width], width, rows + (block.cell(t) - first) * width);
    });
  });
}

void CellCache::write(std::span<const Cell> cells, const Input& keys, const Input& values) {
  const auto stage = [&](Lane& lane, size_t first, size_t count) {
    std::vector<CellPlace> places(count);
    for (size_t t = 0; t < count; ++t) places[t] = lane.add(cells[first + t]);
    write_tokens(*format_, keys.slice(first, count), values.slice(first, count), places);
  };
  const auto marks_at = [&](size_t first) {
    return read_marks(keys.array.slice(first, cells.size() - first));
  };
  replace(cells, keys, values, [&] {
    Lane lane(*format_, 0);
    std::shared_ptr<const Balance> balance;
    for (size_t first = 0, count = 0; first < cells.size(); first += count) {
      std::optional<Frame> frame = marks_at(first);
      if (!frame) {
        count = 1;
        while (count < kPageTokens && first + count < cells.size() && !marks_at(first + count))
          ++count;
        stage(lane, first, count);
        lane.settle(archive_);
        continue;
      }
      lane.close(archive_);
      count = kPageTokens;
      if (!balance || balance->factors != frame->factors) {
        balance = std::make_shared<const Balance>(Balance{first, std::move(frame->factors)});
      }
      Lane page(*format_, format_->options.exact_first);
      stage(page, first, count);
      CellBlock& block = page.blocks().front();
      block.page = reseal(*format_, *block.page, frame->means, balance);
      archive_.blocks.push_back(std::move(block));
      lane = Lane(*format_, first + count);
    }
    if (!lane.blocks().empty()) lanes_.push_back(std::move(lane));
  });
}

}  // namespace rotaq::detail
