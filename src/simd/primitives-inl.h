// The few operations that Highway lacks or that differ by instruction set. Everything else in the
// kernels is written once, in terms of these and of Highway.

#if defined(ROTAQ_SIMD_PRIMITIVES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROTAQ_SIMD_PRIMITIVES_INL_H
#undef ROTAQ_SIMD_PRIMITIVES_INL_H
#else
#define ROTAQ_SIMD_PRIMITIVES_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#undef ROTAQ_AVX512
#define ROTAQ_AVX512 (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX3_DL)
// Kernels are unrolled and inlined whole, to keep vectors in registers. The portable target's
// vectors are arrays, and doing that to them takes the compiler minutes.
#undef ROTAQ_INLINE
#undef ROTAQ_INLINE_LAMBDA
#if HWY_TARGET == HWY_EMU128
#define ROTAQ_INLINE inline __attribute__((noinline))
#define ROTAQ_INLINE_LAMBDA
#else
#define ROTAQ_INLINE HWY_INLINE
#define ROTAQ_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))
#endif

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr size_t kVectorBytes = HWY_MAX_BYTES;
inline constexpr size_t kBlocks = kVectorBytes / 16;  // 128-bit blocks in a vector.
inline constexpr size_t kWords = kVectorBytes / 2;
inline constexpr size_t kFloats = kVectorBytes / 4;
inline constexpr size_t kRegisters = HWY_TARGET == HWY_AVX2 ? 16 : 32;

inline constexpr hn::ScalableTag<uint8_t> kU8;
inline constexpr hn::ScalableTag<int8_t> kI8;
inline constexpr hn::ScalableTag<uint16_t> kU16;
inline constexpr hn::ScalableTag<int16_t> kI16;
inline constexpr hn::ScalableTag<uint32_t> kU32;
inline constexpr hn::ScalableTag<int32_t> kI32;
inline constexpr hn::ScalableTag<uint64_t> kU64;
inline constexpr hn::ScalableTag<float> kF32;
// As many lanes as kF32, of a narrower type.
template <class T>
inline constexpr hn::Rebind<T, hn::ScalableTag<float>> kNarrow;

template <class T>
using Vec = hn::Vec<hn::ScalableTag<T>>;
using U8 = Vec<uint8_t>;
using I8 = Vec<int8_t>;
using U16 = Vec<uint16_t>;
using I16 = Vec<int16_t>;
using I32 = Vec<int32_t>;
using F32 = Vec<float>;
using WordMask = hn::Mask<hn::ScalableTag<int16_t>>;

// Calls body(i) for each i below kCount with i as a constant, so arrays of vectors stay in
// registers. Mark the lambda ROTAQ_INLINE_LAMBDA.
template <size_t kCount, size_t kFirst = 0, class Body>
HWY_INLINE void unroll(const Body& body) {
  if constexpr (kFirst < kCount) {
    body(std::integral_constant<size_t, kFirst>{});
    unroll<kCount, kFirst + 1>(body);
  }
}

// Block b of the result is the 16 bytes at address(b).
template <class Address>
HWY_INLINE U8 load_blocks(const Address& address) {
#if ROTAQ_AVX512 || HWY_TARGET == HWY_AVX2
  const auto pair = [&](size_t b) ROTAQ_INLINE_LAMBDA {
    return _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(address(b + 1)),
                               reinterpret_cast<const __m128i*>(address(b)));
  };
#endif
#if ROTAQ_AVX512
  return {_mm512_inserti64x4(_mm512_castsi256_si512(pair(0)), pair(2), 1)};
#elif HWY_TARGET == HWY_AVX2
  return {pair(0)};
#else
  return hn::LoadU(kU8, reinterpret_cast<const uint8_t*>(address(0)));
#endif
}

// Stores block b of `v` at address(b).
template <class Address>
HWY_INLINE void store_blocks(U8 v, const Address& address) {
#if ROTAQ_AVX512
  unroll<4>([&](auto b) ROTAQ_INLINE_LAMBDA {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(address(b)),
                     _mm512_extracti32x4_epi32(v.raw, decltype(b)::value));
  });
#elif HWY_TARGET == HWY_AVX2
  _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(address(1)),
                       reinterpret_cast<__m128i*>(address(0)), v.raw);
#else
  hn::StoreU(v, kU8, reinterpret_cast<uint8_t*>(address(0)));
#endif
}

// Perfect shuffles of kCount vectors, block by block. Write a lane's place as the bits of its
// vector's number, then of its position in the block: each round rotates those bits left by one.
// So log2(kCount) rounds transpose a matrix whose rows are the vectors.
template <size_t kRounds, size_t kCount, class V>
ROTAQ_INLINE void interleave(V (&v)[kCount]) {
  const hn::DFromV<V> tag;
  unroll<kRounds>([&](auto /*round*/) ROTAQ_INLINE_LAMBDA {
    V next[kCount];
    unroll<kCount / 2>([&](auto i) ROTAQ_INLINE_LAMBDA {
      next[2 * i] = hn::InterleaveLower(tag, v[i], v[i + kCount / 2]);
      next[2 * i + 1] = hn::InterleaveUpper(tag, v[i], v[i + kCount / 2]);
    });
    unroll<kCount>([&](auto i) ROTAQ_INLINE_LAMBDA { v[i] = next[i]; });
  });
}

// Lane i of the result is lane i ^ kDistance of `v`.
template <size_t kDistance>
HWY_INLINE F32 swap_lanes(F32 v) {
  if constexpr (kDistance == 1) return hn::Shuffle2301(v);
  if constexpr (kDistance == 2) return hn::Shuffle1032(v);
  if constexpr (kDistance == 4) return hn::SwapAdjacentBlocks(v);
  if constexpr (kDistance == 8) return hn::ConcatLowerUpper(kF32, v, v);
}

// Shifts bytes left (kBits > 0) or right. The bits that enter a byte are its neighbour's.
template <int kBits>
HWY_INLINE U8 shift_dirty(U8 v) {
  if constexpr (kBits == 0) return v;
  if constexpr (kBits > 0) return hn::BitCast(kU8, hn::ShiftLeft<kBits>(hn::BitCast(kU16, v)));
  if constexpr (kBits < 0) return hn::BitCast(kU8, hn::ShiftRight<-kBits>(hn::BitCast(kU16, v)));
}

// Bit by bit, `mask ? yes : no`.
ROTAQ_INLINE U8 select_bits(U8 mask, U8 yes, U8 no) {
#if ROTAQ_AVX512
  return {_mm512_ternarylogic_epi32(mask.raw, yes.raw, no.raw, 0xCA)};
#else
  return hn::Xor(no, hn::And(mask, hn::Xor(yes, no)));
#endif
}

// Exchanges the bits of `high` under `mask` with those of `low` that lie kBits further up.
template <int kBits>
ROTAQ_INLINE void exchange_bits(U8 mask, U8& low, U8& high) {
#if ROTAQ_AVX512
  const U8 before = low;
  low = select_bits(mask, low, shift_dirty<kBits>(high));
  high = select_bits(mask, shift_dirty<-kBits>(before), high);
#else
  const U8 differing = hn::And(mask, hn::Xor(shift_dirty<-kBits>(low), high));
  low = hn::Xor(low, shift_dirty<kBits>(differing));
  high = hn::Xor(high, differing);
#endif
}

// Shifts each 64-bit lane left, and fills it with the top bits of `below`.
template <int kBits>
HWY_INLINE Vec<uint64_t> shift_in(Vec<uint64_t> v, Vec<uint64_t> below) {
#if HWY_TARGET == HWY_AVX3_DL
  return {_mm512_shldi_epi64(v.raw, below.raw, kBits)};
#else
  return hn::Or(hn::ShiftLeft<kBits>(v), hn::ShiftRight<64 - kBits>(below));
#endif
}

ROTAQ_INLINE U8 flip_where(hn::Mask<hn::ScalableTag<uint8_t>> mask, U8 v) {
#if ROTAQ_AVX512
  return {_mm512_mask_sub_epi8(v.raw, mask.raw, _mm512_set1_epi8(-1), v.raw)};
#else
  return hn::Xor(v, hn::VecFromMask(kU8, mask));
#endif
}

ROTAQ_INLINE I16 add_where(WordMask mask, I16 v, I16 step) {
#if ROTAQ_AVX512
  return {_mm512_mask_add_epi16(v.raw, mask.raw, v.raw, step.raw)};
#else
  return hn::Add(v, hn::IfThenElseZero(mask, step));
#endif
}

// A full adder for each bit: `sum` becomes the low bit of the three, and `carry` the high one.
ROTAQ_INLINE void add_bits(U8& sum, U8 other, U8& carry) {
#if ROTAQ_AVX512
  // The carry is found from the new sum, so that no input has to be copied.
  sum.raw = _mm512_ternarylogic_epi32(sum.raw, other.raw, carry.raw, 0x96);
  carry.raw = _mm512_ternarylogic_epi32(carry.raw, other.raw, sum.raw, 0xD4);
#else
  const U8 differ = hn::Xor(other, carry);
  carry = hn::Or(hn::And(other, carry), hn::And(differ, sum));
  sum = hn::Xor(sum, differ);
#endif
}

// Keeps the compiler from regrouping a long sum around `v`, which would need more registers than
// there are.
template <class V>
HWY_INLINE V in_register(V v) {
#if ROTAQ_AVX512 || HWY_TARGET == HWY_AVX2
  asm("" : "+v"(v.raw));
#endif
  return v;
}

// A constant for the inside of a loop. GCC would build a plain one anew at each use, from an
// integer register, rather than read it back from the stack.
HWY_INLINE U8 repeated(uint8_t byte) { return in_register(hn::Set(kU8, byte)); }

// table[index % 2^kBits] in each byte. `table` is aligned, and repeats up to 64 entries or more.
template <int kBits>
ROTAQ_INLINE U8 lookup_bytes(const uint8_t* table, U8 index) {
#if HWY_TARGET == HWY_AVX3_DL
  constexpr int kDirect = 7;
  if constexpr (kBits <= 6) return {_mm512_permutexvar_epi8(index.raw, _mm512_load_si512(table))};
  if constexpr (kBits == 7) {
    return {_mm512_permutex2var_epi8(_mm512_load_si512(table), index.raw,
                                     _mm512_load_si512(table + 64))};
  }
#elif HWY_TARGET == HWY_EMU128
  constexpr int kDirect = 8;
  for (uint8_t& lane : index.raw) lane = table[lane % (1 << kBits)];
  return index;
#else
  constexpr int kDirect = 4;
  if constexpr (kBits <= 4) {
    return hn::TableLookupBytes(hn::LoadDup128(kU8, table), hn::And(index, repeated(15)));
  }
#endif
  if constexpr (kBits > kDirect) {
    constexpr int kHalf = 1 << (kBits - 1);
    return hn::IfThenElse(hn::TestBit(index, repeated(kHalf)),
                          lookup_bytes<kBits - 1>(table + kHalf, index),
                          lookup_bytes<kBits - 1>(table, index));
  }
}

// table[index % 2^kBits] in each word. `table` is aligned, and repeats up to 32 entries or more.
template <int kBits>
ROTAQ_INLINE I16 lookup_words(const int16_t* table, I16 index) {
#if ROTAQ_AVX512
  constexpr int kDirect = 6;
  if constexpr (kBits <= 5) return {_mm512_permutexvar_epi16(index.raw, _mm512_load_si512(table))};
  if constexpr (kBits == 6) {
    return {_mm512_permutex2var_epi16(_mm512_load_si512(table), index.raw,
                                      _mm512_load_si512(table + 32))};
  }
#elif HWY_TARGET == HWY_EMU128
  constexpr int kDirect = 8;
  for (int16_t& lane : index.raw) lane = table[lane & ((1 << kBits) - 1)];
  return index;
#else
  constexpr int kDirect = 3;
  if constexpr (kBits <= 3) {
    const I16 low = hn::And(index, hn::Set(kI16, 7));
    const I16 bytes = hn::Add(hn::Mul(low, hn::Set(kI16, 0x0202)), hn::Set(kI16, 0x0100));
    return hn::TableLookupBytes(hn::LoadDup128(kI16, table), bytes);
  }
#endif
  if constexpr (kBits > kDirect) {
    constexpr int kHalf = 1 << (kBits - 1);
    return hn::IfThenElse(hn::TestBit(index, hn::Set(kI16, kHalf)),
                          lookup_words<kBits - 1>(table + kHalf, index),
                          lookup_words<kBits - 1>(table, index));
  }
}

// Lane index % kFloats of `table`, in each lane.
HWY_INLINE F32 lookup_lanes(F32 table, I32 index) {
#if ROTAQ_AVX512
  return {_mm512_permutexvar_ps(index.raw, table.raw)};
#else
  const I32 lanes = hn::And(index, hn::Set(kI32, kFloats - 1));
  return hn::TableLookupLanes(table, hn::IndicesFromVec(kF32, lanes));
#endif
}

// table[index] in each lane of four vectors. `table` is aligned, and has `count` entries rounded up
// to 32.
HWY_INLINE void lookup_floats(const float* table, [[maybe_unused]] size_t count,
                              const I32 (&index)[4], F32 (&found)[4]) {
#if ROTAQ_AVX512
  // A gather takes as long as permuting some 300 entries.
  if (count <= 320) {
    // Each 32 entries serve the lanes that reach them, until the next replace those.
    unroll<4>([&](auto i) ROTAQ_INLINE_LAMBDA {
      found[i].raw =
          _mm512_permutex2var_ps(_mm512_load_ps(table), index[i].raw, _mm512_load_ps(table + 16));
    });
    for (size_t at = 32; at < count; at += 32) {
      unroll<4>([&](auto i) ROTAQ_INLINE_LAMBDA {
        const F32 entries{_mm512_permutex2var_ps(_mm512_load_ps(table + at), index[i].raw,
                                                 _mm512_load_ps(table + at + 16))};
        found[i] = hn::IfThenElse(hn::RebindMask(kF32, hn::Gt(index[i], hn::Set(kI32, at - 1))),
                                  entries, found[i]);
      });
    }
    return;
  }
#endif
  unroll<4>([&](auto i) ROTAQ_INLINE_LAMBDA { found[i] = hn::GatherIndex(kF32, table, index[i]); });
}

// For each byte, adds up the bits in which two vectors differ, with weights from 0 to 3.
class BitTally {
 public:
  static constexpr size_t kMaxAdds = 255 / (8 * 3);

  HWY_INLINE BitTally() : ones_(hn::Zero(kU8)), twos_(hn::Zero(kU8)) {}

  // `ones` and `twos` are the weights' two bits.
  ROTAQ_INLINE void add(U8 a, U8 b, U8 ones, U8 twos) {
#if HWY_TARGET == HWY_AVX3_DL || HWY_TARGET == HWY_NEON
    const auto count = [&](U8 mask) ROTAQ_INLINE_LAMBDA {
#if ROTAQ_AVX512
      return hn::PopulationCount(U8{_mm512_ternarylogic_epi32(a.raw, b.raw, mask.raw, 0x28)});
#else
      return hn::PopulationCount(hn::And(hn::Xor(a, b), mask));
#endif
    };
    ones_ = hn::Add(ones_, count(ones));
    twos_ = hn::Add(twos_, count(twos));
#else
    alignas(16) static constexpr uint8_t kCounts[2][16] = {
        {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4},
        {0, 2, 2, 4, 2, 4, 4, 6, 2, 4, 4, 6, 4, 6, 6, 8}};
    const U8 bits = hn::Xor(a, b);
    const auto count = [&](const uint8_t* counts, U8 mask) ROTAQ_INLINE_LAMBDA {
      const U8 table = hn::LoadDup128(kU8, counts);
      const U8 low = hn::And(bits, hn::And(mask, hn::Set(kU8, 15)));
      const U8 high = hn::And(shift_dirty<-4>(bits), hn::ShiftRight<4>(mask));
      return hn::Add(hn::TableLookupBytes(table, low), hn::TableLookupBytes(table, high));
    };
    ones_ = hn::Add(ones_, hn::Add(count(kCounts[0], ones), count(kCounts[1], twos)));
#endif
  }
  [[nodiscard]] HWY_INLINE U8 total() const { return hn::Add(ones_, hn::Add(twos_, twos_)); }

 private:
  U8 ones_;
  U8 twos_;
};

// Lane i of the mask in bit i.
HWY_INLINE uint64_t mask_bits(hn::Mask<hn::ScalableTag<float>> mask) {
#if ROTAQ_AVX512
  return mask.raw;
#else
  uint8_t bits[8] = {};
  hn::StoreMaskBits(kF32, mask, bits);
  return bits[0];
#endif
}

// dot_bytes multiplies by byte - kByteOffset, since NEON's instruction wants both sides signed.
inline constexpr int kByteOffset = HWY_TARGET == HWY_NEON ? 128 : 0;

// Adds to each 32-bit lane of `sum` the four products (byte - kByteOffset) * weight in that lane.
// No |weight| may pass kMaxWeight. Assembly, because Highway's target strings do not enable these
// instructions' intrinsics.
ROTAQ_INLINE I32 dot_bytes(I32 sum, U8 bytes, I8 weights) {
#if HWY_TARGET == HWY_AVX3_DL
  asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(bytes.raw), "v"(weights.raw));
  return sum;
#elif HWY_TARGET == HWY_AVX3
  const __m512i pairs = _mm512_maddubs_epi16(bytes.raw, weights.raw);
  return hn::Add(sum, I32{_mm512_madd_epi16(pairs, _mm512_set1_epi16(1))});
#elif HWY_TARGET == HWY_AVX2
  const __m256i pairs = _mm256_maddubs_epi16(bytes.raw, weights.raw);
  return hn::Add(sum, I32{_mm256_madd_epi16(pairs, _mm256_set1_epi16(1))});
#elif HWY_TARGET == HWY_NEON
  const U8 centred = hn::Xor(bytes, hn::Set(kU8, 128));
#ifndef __ARM_FEATURE_DOTPROD
#define ROTAQ_ALLOW_SDOT ".arch armv8.2-a+crypto+dotprod\n\t"
#else  // The assembler has this architecture or a later one already.
#define ROTAQ_ALLOW_SDOT
#endif
  asm(ROTAQ_ALLOW_SDOT "sdot %0.4s, %1.16b, %2.16b"
      : "+w"(sum.raw)
      : "w"(centred.raw), "w"(weights.raw));
  return sum;
#else
  for (size_t i = 0; i < kVectorBytes; ++i) sum.raw[i / 4] += bytes.raw[i] * weights.raw[i];
  return sum;
#endif
}

// The four bytes at `weights`, in every 32-bit lane.
HWY_INLINE I8 broadcast_quad(const int8_t* weights) {
  int32_t quad = 0;
  std::memcpy(&quad, weights, sizeof quad);
  return hn::BitCast(kI8, hn::Set(kI32, quad));
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
