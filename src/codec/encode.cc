#include "codec/encode.h"

#include <algorithm>
#include <array>

#include "codec/trellis.h"
#include "simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/encode.cc"
#include <hwy/foreach_target.h>

#include "simd/primitives-inl.h"

// A row's 16-bit words change meaning in place: fixed-point values, then symbols (the level's
// number, with the trellis's path bit on top), then the codebook's integers.

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

constexpr int kPathBit = 14;

// Rounds down, which keeps every sign exact. Fills whole vectors, with zeros past `count`.
void to_fixed_point(const float* values, size_t count, float gain, float limit, int16_t* out) {
  const auto convert = [&](const float* from, int16_t* to) ROTAQ_INLINE_LAMBDA {
    const F32 scaled = hn::Mul(hn::LoadU(kF32, from), hn::Set(kF32, gain));
    const F32 clipped = hn::Clamp(scaled, hn::Set(kF32, -limit), hn::Set(kF32, limit));
    const I32 whole = hn::NearestInt(hn::Floor(clipped));
    hn::Store(hn::DemoteTo(kNarrow<int16_t>, whole), kNarrow<int16_t>, to);
  };
  size_t i = 0;
  for (; i + kFloats <= count; i += kFloats) convert(values + i, out + i);
  if (i % kWords == 0 && i == count) return;
  float last[kWords] = {};
  std::copy(values + i, values + count, last);
  for (size_t j = 0; i + j < round_up(count, kWords); j += kFloats) convert(last + j, out + i + j);
}

// The binary search that Codebook::splits describes.
template <int kSteps>
HWY_INLINE I16 search(const Codebook& book, I16 x) {
  I16 found = hn::Zero(kI16);
  unroll<kSteps>([&](auto step) ROTAQ_INLINE_LAMBDA {
    const I16 split = step == 0 ? hn::Set(kI16, book.splits[0][0])
                                : lookup_words<step>(book.splits[step].data(), found);
    const I16 upper = hn::Or(hn::Add(found, found), hn::Set(kI16, 1));
    found = add_where(hn::Lt(x, split), upper, hn::Set(kI16, -1));
  });
  return found;
}

template <int kWidth>
void choose_nearest(const Codebook& book, size_t count, int16_t* row) {
  const I16 half = hn::Set(kI16, 1 << (kWidth - 1));
  for (size_t i = 0; i < count; i += kWords) {
    const I16 x = hn::Load(kI16, row + i);
    const I16 negative = hn::BroadcastSignBit(x);
    const I16 magnitude = search<kWidth - 1>(book, hn::Xor(x, negative));
    hn::Store(hn::Add(half, hn::Xor(magnitude, negative)), kI16, row + i);
  }
}

// The squared distance, scaled so that a few of them add up within 16 bits.
template <int kWidth>
HWY_INLINE I16 branch_cost(I16 x, I16 level) {
  I16 distance = hn::SaturatedSub(x, level);
  if constexpr (kWidth > 4) {
    constexpr int kShift = kWidth - 4;
    const I16 limit = hn::Set(kI16, 16383 >> kShift);
    distance = hn::ShiftLeft<kShift>(hn::Min(hn::Abs(distance), limit));
  }
  return hn::MulFixedPoint15(distance, distance);
}

// One step of Viterbi's search, with a row in each lane. A state is the last three path bits.
// Stores which predecessor each state chose, and the least of the four levels nearest to x.
template <int kWidth>
HWY_INLINE void advance(const Codebook& book, I16 x, I16 (&metrics)[kTrellisStates],
                        int16_t* trace) {
  const I16 in_first = search<kWidth - 1>(book, x);
  I16 least = hn::Zero(kI16);
  I16 costs[4];
  unroll<4>([&](auto s) ROTAQ_INLINE_LAMBDA {
    I16 level = hn::Set(kI16, book.subsets[s][0]);
    if constexpr (kWidth > 1) {
      I16 nearest = in_first;
      if constexpr (s > 0) {
        const I16 floor = lookup_words<kWidth - 1>(book.subset_floors[s].data(), in_first);
        nearest = add_where(hn::Lt(x, floor), in_first, hn::Set(kI16, -1));
      }
      least = hn::Add(least, nearest);
      level = lookup_words<kWidth - 1>(book.subsets[s].data(), nearest);
    }
    // Taking state 0's metric off every branch keeps the metrics near zero.
    costs[s] = hn::SaturatedSub(branch_cost<kWidth>(x, level), metrics[0]);
  });

  I16 next[kTrellisStates];
  I16 choices = hn::Zero(kI16);
  unroll<kTrellisStates>([&](auto state) ROTAQ_INLINE_LAMBDA {
    constexpr unsigned kOther = state + kTrellisStates;
    const I16 via_0 = hn::SaturatedAdd(metrics[state / 2], costs[trellis_subset(state)]);
    const I16 via_1 = hn::SaturatedAdd(metrics[kOther / 2], costs[trellis_subset(kOther)]);
    next[state] = hn::Min(via_0, via_1);
    choices = add_where(hn::Lt(via_1, via_0), choices, hn::Set(kI16, 1 << state));
  });
  unroll<kTrellisStates>([&](auto state) ROTAQ_INLINE_LAMBDA { metrics[state] = next[state]; });
  if constexpr (kWidth <= 7) {
    hn::Store(hn::Or(choices, hn::ShiftLeft<8>(least)), kI16, trace);
  } else {
    hn::Store(choices, kI16, trace);
    hn::Store(least, kI16, trace + kWords);
  }
}

// Undoes one step: returns its symbols, and moves `state` to the predecessor.
template <int kWidth>
HWY_INLINE I16 retreat(const int16_t* trace, I16& state) {
  static constexpr auto kTables = [] {
    std::array<uint8_t, 32> tables{};  // The bit of each state, then the subset of each history.
    for (unsigned i = 0; i < 16; ++i) {
      tables[i] = static_cast<uint8_t>(1U << (i % kTrellisStates));
      tables[16 + i] = static_cast<uint8_t>(trellis_subset(i));
    }
    return tables;
  }();
  // A word's high byte looks up entry 0, which the masks below discard.
  const auto look_up = [](size_t table, I16 index) ROTAQ_INLINE_LAMBDA {
    return hn::TableLookupBytes(hn::LoadDup128(kU8, kTables.data() + table), index);
  };
  const I16 choices = hn::Load(kI16, trace);
  const I16 least = kWidth <= 7 ? hn::BitCast(kI16, hn::ShiftRight<8>(hn::BitCast(kU16, choices)))
                                : hn::Load(kI16, trace + kWords);
  const I16 chosen = hn::And(hn::And(choices, hn::Set(kI16, 255)), look_up(0, state));
  const I16 history =
      add_where(hn::Gt(chosen, hn::Zero(kI16)), state, hn::Set(kI16, kTrellisStates));
  const I16 above_least = hn::And(hn::Sub(look_up(16, history), least), hn::Set(kI16, 3));
  const I16 path = hn::ShiftLeft<kPathBit>(hn::And(state, hn::Set(kI16, 1)));
  state = hn::ShiftRight<1>(history);
  return hn::Or(hn::Add(least, above_least), path);
}

// Lane l works on rows[l]. Eight coordinates at a time are transposed in, and out again.
template <int kWidth>
void choose_paths(const Codebook& book, size_t count, int16_t* const* rows, int16_t* trace) {
  constexpr size_t kTrace = (kWidth <= 7 ? 1 : 2) * kWords;
  I16 metrics[kTrellisStates];
  unroll<kTrellisStates>([&](auto state) ROTAQ_INLINE_LAMBDA {
    metrics[state] = hn::Set(kI16, state == 0 ? 0 : 32767);
  });
  I16 columns[8] = {};
  for (size_t first = 0; first < count; first += 8) {
    I16 v[8];
    unroll<8>([&](auto i) ROTAQ_INLINE_LAMBDA {
      v[i] = hn::BitCast(kI16, load_blocks([&](size_t b) { return rows[8 * b + i] + first; }));
    });
    interleave<3>(v);
    unroll<8>([&](auto i) ROTAQ_INLINE_LAMBDA { columns[i] = v[i]; });
    for (size_t j = first; j < std::min(first + 8, count); ++j) {
      advance<kWidth>(book, columns[j - first], metrics, trace + j * kTrace);
    }
  }

  I16 state = hn::Zero(kI16);
  I16 best = metrics[0];
  unroll<kTrellisStates, 1>([&](auto other) ROTAQ_INLINE_LAMBDA {
    state = hn::IfThenElse(hn::Lt(metrics[other], best), hn::Set(kI16, other), state);
    best = hn::Min(best, metrics[other]);
  });
  for (size_t first = round_up(count, 8); first > 0;) {
    first -= 8;
    I16 v[8];
    unroll<8>([&](auto back) ROTAQ_INLINE_LAMBDA {
      const size_t j = first + 7 - back;
      v[7 - back] = j < count ? retreat<kWidth>(trace + j * kTrace, state) : hn::Zero(kI16);
    });
    interleave<3>(v);
    unroll<8>([&](auto i) ROTAQ_INLINE_LAMBDA {
      store_blocks(hn::BitCast(kU8, v[i]), [&](size_t b) { return rows[8 * b + i] + first; });
    });
  }
}

// Writes the planes of a row of symbols, and replaces the symbols with the levels' integers.
template <Format kFormat>
void pack(const Run& run, int16_t* row, uint8_t* code) {
  constexpr int kTop = kFormat.level_bits() - 1;
  const int16_t* magnitudes = run.codebook->magnitudes.data();
  const size_t count = run.count;
  const size_t plane_bytes = run.plane_bytes();
  const auto pack_vector = [&](int16_t* words, const auto& write) ROTAQ_INLINE_LAMBDA {
    const I16 symbols = hn::Load(kI16, words);
    unroll<kFormat.width>([&](auto plane) ROTAQ_INLINE_LAMBDA {
      constexpr int kBit = kFormat.trellis && plane + 1 == kFormat.width ? kPathBit : kTop - plane;
      write(plane, hn::TestBit(symbols, hn::Set(kI16, 1 << kBit)));
    });
    const I16 negative = hn::BroadcastSignBit(hn::ShiftLeft<15 - kTop>(hn::Not(symbols)));
    const I16 magnitude = lookup_words<kTop>(magnitudes, hn::Xor(symbols, negative));
    hn::Store(hn::Sub(hn::Xor(magnitude, negative), negative), kI16, words);
  };
  size_t i = 0;
  for (; i + kWords <= count; i += kWords) {
    pack_vector(row + i, [&](size_t plane, WordMask bits) ROTAQ_INLINE_LAMBDA {
      hn::StoreMaskBits(kI16, bits, code + plane * plane_bytes + i / 8);
    });
  }
  if (i == count) return;
  pack_vector(row + i, [&](size_t plane, WordMask bits) ROTAQ_INLINE_LAMBDA {
    uint8_t last[8];
    hn::StoreMaskBits(kI16, hn::And(bits, hn::FirstN(kI16, count - i)), last);
    std::copy_n(last, plane_bytes - i / 8, code + plane * plane_bytes + i / 8);
  });
}

template <Format kFormat>
void encode_rows(const Run& run, Strided<const float> rows, const float* gains, size_t count,
                 Strided<uint8_t> codes, Strided<int16_t> levels, Buffer<int16_t>& work) {
  const Codebook& book = *run.codebook;
  for (size_t first = 0; first < count; first += kWords) {
    const size_t end = std::min(first + kWords, count);
    for (size_t r = first; r < end; ++r) {
      to_fixed_point(rows[r] + run.first, run.count, gains[r] * kFixedPointOne,
                     book.fixed_point_limit, levels[r]);
      if constexpr (!kFormat.trellis) choose_nearest<kFormat.width>(book, run.count, levels[r]);
    }
    if constexpr (kFormat.trellis) {
      int16_t* lanes[kWords];  // Spare lanes repeat the last row.
      for (size_t l = 0; l < kWords; ++l) lanes[l] = levels[std::min(first + l, end - 1)];
      choose_paths<kFormat.width>(book, run.count, lanes, at_least(work, 2 * kWords * run.count));
    }
    for (size_t r = first; r < end; ++r) pack<kFormat>(run, levels[r], codes[r] + run.offset);
  }
}

void encode_run(const Run& run, Strided<const float> rows, const float* gains, size_t count,
                Strided<uint8_t> codes, Strided<int16_t> levels, Buffer<int16_t>& work) {
  with_format(run.format(), [&](auto format) {
    encode_rows<decltype(format)::value>(run, rows, gains, count, codes, levels, work);
  });
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rotaq::detail {

void encode_run(const Run& run, Strided<const float> rows, const float* gains, size_t count,
                Strided<uint8_t> codes, Strided<int16_t> levels, Buffer<int16_t>& work) {
  ROTAQ_DISPATCH(encode_run)(run, rows, gains, count, codes, levels, work);
}

}  // namespace rotaq::detail
#endif
