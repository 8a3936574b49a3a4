#include "codec/codebook.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "codec/levels.h"

namespace rotaq::detail {
namespace {

template <class Table, class Entry>
void fill_repeating(Table& table, size_t period, const Entry& entry) {
  for (size_t i = 0; i < table.size(); ++i) {
    table[i] = static_cast<typename Table::value_type>(entry(i % period));
  }
}

void fill_decoder_tables(Codebook& book) {
  const size_t half = book.integers.size() / 2;
  const size_t first = book.format.signed_tables() ? 0 : half;
  const bool wide = book.format.wide();
  const auto stored = [&](size_t i) {
    return (book.integers[first + i] + (wide ? 65535 : 255)) / 2;
  };
  fill_repeating(book.bytes[0], 2 * half - first,
                 [&](size_t i) { return wide ? stored(i) >> 8 : stored(i); });
  fill_repeating(book.bytes[1], 2 * half - first, [&](size_t i) { return stored(i) & 255; });
  fill_repeating(book.magnitudes, half, [&](size_t i) { return book.integers[half + i]; });
}

void fill_encoder_tables(Codebook& book) {
  const auto fixed = [&](size_t i) {
    return double{kFixedPointOne} * book.step * book.integers[i];
  };
  const auto midway = [&](size_t a, size_t b) { return std::floor((fixed(a) + fixed(b) + 1) / 2); };
  const size_t searched = size_t{1} << (book.format.width - 1);
  const auto floor_of = [&](size_t j) {
    return book.format.trellis ? midway(4 * j - 4, 4 * j) : midway(searched + j - 1, searched + j);
  };
  for (int bit = 0; bit + 1 < book.format.width; ++bit) {
    const size_t span = searched >> bit;
    fill_repeating(book.splits[bit], size_t{1} << bit,
                   [&](size_t j) { return floor_of(j * span + span / 2); });
  }
  const double margin = (book.format.width == 1 ? 1.0 : 0.6) * kFixedPointOne;
  book.fixed_point_limit =
      static_cast<float>(std::min(32000.0, fixed(book.integers.size() - 1) + margin));
  if (!book.format.trellis) return;
  for (size_t s = 0; s < 4; ++s) {
    fill_repeating(book.subsets[s], searched,
                   [&](size_t j) { return std::round(fixed(4 * j + s)); });
    fill_repeating(book.subset_floors[s], searched, [&](size_t j) {
      return j == 0 ? std::numeric_limits<int16_t>::min() : midway(4 * j + s - 4, 4 * j + s);
    });
  }
}

}  // namespace

std::shared_ptr<const Codebook> Codebook::make(Format format, size_t dim) {
  const Levels levels =
      format.trellis ? trellis_levels(format.width) : lloyd_max_levels(format.width, dim);
  auto book = std::make_shared<Codebook>();
  book->format = format;
  book->step = static_cast<float>(levels.positive.back() / (format.wide() ? 32767 : 255));
  book->mean_magnitude = static_cast<float>(levels.mean_magnitude);
  book->mean_square = static_cast<float>(levels.mean_square);
  const size_t half = levels.positive.size();
  book->integers.resize(2 * half);
  for (size_t i = 0; i < half; ++i) {
    const double odd = 2 * std::floor(levels.positive[i] / book->step / 2) + 1;
    book->integers[half + i] = static_cast<int16_t>(odd);
    book->integers[half - 1 - i] = static_cast<int16_t>(-odd);
  }
  fill_decoder_tables(*book);
  fill_encoder_tables(*book);
  return book;
}

}  // namespace rotaq::detail
