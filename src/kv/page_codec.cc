#include "kv/page_codec.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "simd/floats.h"

namespace rotaq::detail {
namespace {

struct Scratch {
  CodecScratch codec;
  Buffer<float> rotated;
  Buffer<uint8_t> codes;
};

Scratch& scratch() {
  thread_local Scratch instance;
  return instance;
}

// Bit j of byte i becomes bit i of byte j.
uint64_t transpose_bytes(uint64_t bits) {
  const auto exchange = [&](int distance, uint64_t mask) {
    const uint64_t differing = (bits ^ (bits >> distance)) & mask;
    bits ^= differing ^ (differing << distance);
  };
  exchange(7, 0x00AA00AA00AA00AA);
  exchange(14, 0x0000CCCC0000CCCC);
  exchange(28, 0x00000000F0F0F0F0);
  return bits;
}

// Bits move from the codec's codes to a page, or back if the page is const.
template <class Byte>
void move_key_planes(PlaneLayout layout, Strided<uint8_t> codes, Byte* page) {
  const auto move = [&](size_t in_code, size_t in_page, auto bytes) {
    for (size_t token = 0; token < kPageTokens; ++token) {
      if constexpr (std::is_const_v<Byte>) {
        std::memcpy(codes[token] + in_code, page + in_page + token * bytes, bytes);
      } else {
        std::memcpy(page + in_page + token * bytes, codes[token] + in_code, bytes);
      }
    }
  };
  for (size_t plane = 0; plane < layout.width; ++plane) {
    size_t at = plane * layout.plane_bytes();
    for (size_t word = 0; word < layout.key_words(); ++word, at += 4) {
      move(at, layout.key_word(word, plane), std::integral_constant<size_t, 4>{});
    }
    for (size_t byte = 0; byte < layout.key_tail_bytes(); ++byte, ++at) {
      move(at, layout.key_tail(plane, byte), std::integral_constant<size_t, 1>{});
    }
  }
}

// Eight coordinates of eight tokens: a byte of each token's code, and of each coordinate's word.
template <class Byte>
void move_square(Strided<uint8_t> tokens, Strided<Byte> words, size_t coordinates) {
  uint64_t bits = 0;
  if constexpr (std::is_const_v<Byte>) {
    for (size_t i = 0; i < coordinates; ++i) bits |= uint64_t{*words[i]} << (8 * i);
    bits = transpose_bytes(bits);
    for (size_t t = 0; t < 8; ++t, bits >>= 8) *tokens[t] = static_cast<uint8_t>(bits);
  } else {
#pragma GCC unroll 8
    for (size_t t = 0; t < 8; ++t) bits |= uint64_t{*tokens[t]} << (8 * t);
    bits = transpose_bytes(bits);
    for (size_t i = 0; i < coordinates; ++i, bits >>= 8) *words[i] = static_cast<uint8_t>(bits);
  }
}

template <class Byte>
void move_value_planes(PlaneLayout layout, Strided<uint8_t> codes, Byte* page) {
  for (size_t eighth = 0; eighth < 8; ++eighth) {
    const size_t half = eighth / 4;
    const size_t byte = eighth % 4;
    const Strided<uint8_t> tokens{codes[half * kWordBits + place_in_word(byte, 0)],
                                  codes.stride * place_in_word(0, 1)};
    for (size_t plane = 0; plane < layout.width; ++plane) {
      for (size_t first = 0; first < layout.count; first += 8) {
        move_square<Byte>(tokens.columns_from(plane * layout.plane_bytes() + first / 8),
                          {page + layout.value_word(half, plane, first) + byte, 4},
                          std::min<size_t>(8, layout.count - first));
      }
    }
  }
}

template <class Byte>
void move_planes(Side side, const Codec& codec, Strided<uint8_t> codes, Byte* planes) {
  for (const Run& run : codec.runs()) {
    const auto move = side == Side::keys ? move_key_planes<Byte> : move_value_planes<Byte>;
    move(layout_of(run), codes.columns_from(run.offset), planes + run.offset * kPageTokens);
  }
}

// What the odd integer of a level's first byte is multiplied by.
float first_byte_step(const Run& run) {
  return run.codebook->step * (run.format().wide() ? 256.0F : 1.0F);
}

}  // namespace

PageCodec::PageCodec(Side side, size_t dim, const CodecOptions& options)
    : side_(side), codec_(dim, options, "KVCache") {
  for (const Run& run : codec_.runs()) {
    if (run.scale == parts_.size()) {
      parts_.push_back({{&run, 0}, parts_.empty() ? 0 : columns(), 0, true});
    }
    PagePart& part = parts_.back();
    part.runs = {part.runs.data(), part.runs.size() + 1};
    part.columns += round_up(run.count, kWordBits);
    part.fine = part.fine && run.format().width >= kFineWidth;
  }
}

void PageCodec::encode(Strided<const float> rows, uint8_t* page) const {
  Scratch& work = scratch();
  const size_t stride = round_up(codec_.rotated_dim(), 16);
  const Strided<float> rotated{at_least(work.rotated, kEncodeRows * stride), stride};
  const Strided<uint8_t> codes{at_least(work.codes, kPageTokens * codec_.plane_bytes()),
                               codec_.plane_bytes()};
  std::array<float, kPageTokens * kMaxScales> row_scales{};
  const Strided<float> scales{row_scales.data(), kMaxScales};
  for (size_t first = 0; first < kPageTokens; first += kEncodeRows) {
    codec_.rotator().forward(rows.rows_from(first), kEncodeRows, rotated);
    codec_.encode(rotated, kEncodeRows, codes.rows_from(first), scales.rows_from(first), false,
                  work.codec);
  }
  for (size_t i = 0; i < parts_.size() * kPageTokens; ++i) {
    reinterpret_cast<Bfloat*>(page)[i] = Bfloat::nearest(scales[i % kPageTokens][i / kPageTokens]);
  }
  move_planes(side_, codec_, codes, page + planes_at());
}

void PageCodec::decode(const uint8_t* page, Strided<float> rows) const {
  Scratch& work = scratch();
  const size_t stride = codec_.rotated_dim();
  const Strided<float> rotated{at_least(work.rotated, kPageTokens * stride), stride};
  const Strided<uint8_t> codes{
      at_least(work.codes, kPageTokens * codec_.plane_bytes() + kUnitBytes), codec_.plane_bytes()};
  move_planes(side_, codec_, codes, page + planes_at());
  std::array<CodeRef, kPageTokens> refs{};
  std::array<float, kPageTokens * kMaxScales> row_scales{};
  for (size_t token = 0; token < kPageTokens; ++token) {
    refs[token] = {nullptr, codes[token]};
    for (size_t part = 0; part < parts_.size(); ++part) {
      row_scales[token * kMaxScales + part] = scales(page, part)[token].value();
    }
  }
  codec_.decode({refs}, {row_scales.data(), kMaxScales}, stride, rotated, work.codec);
  codec_.rotator().inverse(rotated, kPageTokens, rows);
}

void PageCodec::to_columns(const float* query, float* columns) const {
  const size_t size = codec_.rotated_dim();
  float* rotated = at_least(scratch().rotated, 2 * size);
  codec_.rotator().forward({query, 0}, 1, {rotated, 0});
  for (const PagePart& part : parts_) {
    const float* source = rotated;
    if (const Rotator* sketch = codec_.sketch_of(part.runs.front())) {
      sketch->forward({rotated, 0}, 1, {rotated + size, 0});
      source += size;
    }
    float* out = columns + part.first;
    std::fill_n(out, part.columns, 0.0F);
    for (const Run& run : part.runs) {
      const float step = first_byte_step(run);
      for (size_t j = 0; j < run.count; ++j) {
        out[j - j % kWordBits + place_in_word(j / 8 % 4, j % 8)] = step * source[run.first + j];
      }
      out += round_up(run.count, kWordBits);
    }
  }
}

void PageCodec::from_columns(const float* columns, float* value) const {
  const size_t size = codec_.rotated_dim();
  float* rotated = at_least(scratch().rotated, 3 * size);
  for (const PagePart& part : parts_) {
    const Rotator* sketch = codec_.sketch_of(part.runs.front());
    float* target = sketch != nullptr ? rotated + size : rotated;
    const float* in = columns + part.first;
    for (const Run& run : part.runs) {
      scale(first_byte_step(run), in, run.count, target + run.first);
      in += round_up(run.count, kWordBits);
    }
    if (sketch == nullptr) continue;
    sketch->inverse({target, 0}, 1, {target + size, 0});
    combine(1, rotated, 1, target + size, size, rotated);
  }
  codec_.rotator().inverse({rotated, 0}, 1, {value, 0});
}

}  // namespace rotaq::detail
