#include "kv/span.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "kv/digits.h"
#include "kv/softmax.h"
#include "simd/floats.h"
#include "simd/word_matrix.h"

namespace rotaq::detail {
namespace {

static_assert(kWordColumns == kPageTokens);

// A page's peak is its largest weight times value scale; these are shares of the span's sum of
// peaks. Above the first, rounding the weights to one byte would show in the result. Below the
// second, a whole span of such pages adds under 0.05% to it, and their values are not read.
constexpr float kFineShare = 1.0F / 8;
constexpr float kNegligibleShare = 0x1p-22F;

// Memory is asked for this many steps before it is read.
constexpr size_t kLookahead = 2;

struct SpanScratch {
  Buffer<float> logits;
  Buffer<float> weights;
  Buffer<float> vector;
  std::array<Digits, 2> queries;  // For each PagePart.
  Digits digits;
};

SpanScratch& span_scratch() {
  thread_local SpanScratch instance;
  return instance;
}

class SpanAttention {
 public:
  SpanAttention(const PageFormat& format, const Tile& tile, const Span& span, Softmax& softmax)
      : format_(format),
        tile_(tile),
        span_(span),
        softmax_(softmax),
        work_(span_scratch()),
        // The extra line keeps the rows out of each other's cache sets.
        logits_{nullptr, span.pages.size() * kPageTokens + kCacheLine / sizeof(float)} {
    logits_.data = at_least(work_.logits, tile.rows * logits_.stride);
  }

  void run_exact() {
    const size_t dim = format_.keys.dim();
    for (size_t p = 0; p < span_.pages.size(); ++p) {
      const auto head = format_.exact_head(*span_.pages[p], tile_.head);
      start_logits(tile_.queries, tile_.rows, nullptr, dim, logits(p));
      multiply_words(tile_.queries, tile_.rows, head.keys, dim, logits(p));
      weigh(logits(p), tile_.rows, padded_scales(p, head.key_scales).data());
      finish_logits(logits(p), tile_.rows, tile_.softcap, span_.visible[p]);
    }
    exponentiate_rows();
    const Strided<float> sums = softmax_.sums().columns_from(format_.values.columns());
    for (size_t p = 0; p < span_.pages.size(); ++p) {
      const auto head = format_.exact_head(*span_.pages[p], tile_.head);
      const size_t tokens =
          std::bit_width(*std::max_element(span_.visible[p], span_.visible[p] + tile_.rows));
      weigh(logits(p), tile_.rows, padded_scales(p, head.value_scales).data());
      for (size_t column = 0; column < format_.values.dim(); column += kWordColumns) {
        multiply_words(logits(p), tile_.rows, head.values.columns_from(column), tokens,
                       sums.columns_from(column));
      }
    }
  }

  void run_coded() {
    plan_steps();
    prepare_queries();
    for (size_t p = 0; p < span_.pages.size(); ++p) score_page(p);
    exponentiate_rows();
    for (size_t part = 0; part < format_.values.parts().size(); ++part) add_values(part);
  }

 private:
  [[nodiscard]] Strided<float> logits(size_t page) const {
    return logits_.columns_from(page * kPageTokens);
  }

  void plan_steps() {
    const size_t pages = span_.pages.size();
    for (size_t p = 0; p < pages; ++p) {
      steps_[p] = span_.pages[p]->head(tile_.head);
      steps_[pages + p] = steps_[p] + format_.values_at();
    }
    for (size_t p = 0; p < kLookahead; ++p) {
      const PageRef& next = span_.following[std::min(p, span_.following.size() - 1)];
      steps_[2 * pages + p] = next.page->head(tile_.head);
    }
    // The scales and means, all at once: each is the first touch of a part of memory, and so their
    // address translations overlap.
    for (size_t p = 0; p < pages; ++p) {
      prefetch(steps_[p], format_.keys.planes_at());
      prefetch(steps_[pages + p], format_.values.planes_at());
      prefetch(steps_[p] + format_.mean_at(), format_.coded_head_bytes() - format_.mean_at());
    }
  }

  [[nodiscard]] std::array<float, kPageTokens> padded_scales(size_t page,
                                                             const float* scales) const {
    std::array<float, kPageTokens> padded{};
    std::copy_n(scales, span_.pages[page]->capacity, padded.begin());
    return padded;
  }

  void exponentiate_rows() {
    for (size_t r = 0; r < tile_.rows; ++r) {
      float peak = softmax_.peaks[r];
      const float total = exponentiate(logits_[r], span_.pages.size() * kPageTokens, peak);
      softmax_.rescale(r, peak);
      softmax_.totals[r] += total;
    }
  }

  void prepare_queries() {
    const PageCodec& codec = format_.keys;
    const size_t dim = codec.dim();
    float* columns = at_least(work_.vector, codec.columns() + 2 * dim);
    float* balanced = columns + codec.columns();
    float* inverses = balanced + dim;
    const Balance* balance = span_.pages.front()->balance.get();
    for (size_t i = 0; i < dim; ++i) {
      inverses[i] = balance != nullptr ? 1 / balance->factors[tile_.head * dim + i].value() : 1;
    }
    for (size_t r = 0; r < tile_.rows; ++r) {
      multiply(tile_.queries[r], inverses, dim, balanced);
      codec.to_columns(balanced, columns);
      for (size_t index = 0; index < codec.parts().size(); ++index) {
        const PagePart& part = codec.parts()[index];
        if (r == 0) work_.queries[index].reset(tile_.rows, part.columns);
        work_.queries[index].add(r, columns + part.first,
                                 max_magnitude(columns + part.first, part.columns),
                                 part.fine ? Rounding::fine : Rounding::nearest);
      }
    }
  }

  // Multiplies one part of a step's keys or values.
  template <class Multiply>
  void multiply_part(const PageCodec& codec, const PagePart& part, size_t step,
                     const Multiply& multiply_run, const Products& products) {
    size_t column = 0;
    for (const Run& run : part.runs) {
      const size_t at = codec.planes_at(run.offset);
      multiply_run(run, column, steps_[step] + at, steps_[step + kLookahead] + at, products);
      column += round_up(run.count, kWordBits);
    }
  }

  void score_page(size_t p) {
    const PageCodec& codec = format_.keys;
    start_logits(tile_.queries, tile_.rows, format_.mean(*span_.pages[p], tile_.head), codec.dim(),
                 logits(p));
    for (size_t index = 0; index < codec.parts().size(); ++index) {
      const PagePart& part = codec.parts()[index];
      Digits& queries = work_.queries[index];
      const Products products = queries.products(1);
      multiply_part(codec, part, p, multiply_keys, products);
      queries.add_products(products, 0, part.fine, PageCodec::scales(steps_[p], index), logits(p));
    }
    finish_logits(logits(p), tile_.rows, tile_.softcap, span_.visible[p]);
  }

  void add_values(size_t index) {
    const PagePart& part = format_.values.parts()[index];
    const size_t pages = span_.pages.size();
    // The last part's weights may overwrite the probabilities.
    Strided<float> weights = logits_;
    if (index + 1 < format_.values.parts().size()) {
      weights.data = at_least(work_.weights, tile_.rows * weights.stride);
    }
    const Strided<float> peaks{at_least(work_.vector, pages * tile_.rows), tile_.rows};
    std::array<float, kTileRows> all_peaks{};
    for (size_t p = 0; p < pages; ++p) {
      weigh(logits(p), tile_.rows, PageCodec::scales(steps_[pages + p], index),
            weights.columns_from(p * kPageTokens), peaks[p]);
      for (size_t r = 0; r < tile_.rows; ++r) all_peaks[r] += peaks[p][r];
    }

    Digits& digits = work_.digits;
    const size_t blocks = ceil_div(part.columns, kPageTokens);
    for (size_t p = 0; p < pages; ++p) {
      digits.reset(tile_.rows, kPageTokens);
      for (size_t r = 0; r < tile_.rows; ++r) {
        const float peak = peaks[p][r];
        if (peak <= kNegligibleShare * all_peaks[r]) continue;
        const bool fine = part.fine || peak > kFineShare * all_peaks[r];
        digits.add(r, weights[r] + p * kPageTokens, peak,
                   fine ? Rounding::fine : Rounding::dithered);
      }
      if (digits.empty()) continue;
      const Products products = digits.products(blocks);
      multiply_part(format_.values, part, pages + p, multiply_values, products);
      for (size_t block = 0; block < blocks; ++block) {
        digits.add_products(products, block, part.fine, nullptr,
                            softmax_.sums().columns_from(part.first + block * kPageTokens));
      }
    }
  }

  const PageFormat& format_;
  const Tile& tile_;
  const Span& span_;
  Softmax& softmax_;
  SpanScratch& work_;
  Strided<float> logits_;  // By row, then page and token.
  // What is read, in order: each page's keys, each page's values, and the next span's first keys.
  std::array<const uint8_t*, 2 * kSpanPages + kLookahead> steps_{};
};

}  // namespace

void Softmax::reset(const PageFormat& format, size_t rows) {
  width = format.values.columns() + round_up(format.values.dim(), kWordColumns);
  peaks.assign(rows, kHidden);
  totals.assign(rows, 0);
  values.assign(rows * width, 0);
}

void Softmax::rescale(size_t row, float peak) {
  if (peak == peaks[row]) return;
  const float gain = std::exp(peaks[row] - peak);
  peaks[row] = peak;
  totals[row] *= gain;
  scale(gain, sums()[row], width, sums()[row]);
}

void Softmax::merge(const Softmax& other) {
  for (size_t row = 0; row < peaks.size(); ++row) {
    if (other.peaks[row] == kHidden) continue;
    rescale(row, std::max(peaks[row], other.peaks[row]));
    const float gain = std::exp(other.peaks[row] - peaks[row]);
    totals[row] += gain * other.totals[row];
    combine(1, sums()[row], gain, &other.values[row * width], width, sums()[row]);
  }
}

void Softmax::finish(const PageFormat& format, size_t row, float sink, float* out) {
  const float total = peaks[row] == kHidden ? 0 : totals[row] + std::exp(sink - peaks[row]);
  const float gain = total > 0 ? 1 / total : 0;
  format.values.from_columns(sums()[row], out);
  combine(gain, out, gain, sums()[row] + format.values.columns(), format.values.dim(), out);
}

void attend_span(const PageFormat& format, const Tile& tile, const Span& span, Softmax& softmax) {
  SpanAttention attention(format, tile, span, softmax);
  if (span.pages.front()->coded) return attention.run_coded();
  attention.run_exact();
}

}  // namespace rotaq::detail
