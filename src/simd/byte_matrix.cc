#include "simd/byte_matrix.h"

#include "simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/byte_matrix.cc"
#include <hwy/foreach_target.h>

#include "simd/primitives-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rotaq::detail::HWY_NAMESPACE {

// The sums of kTileVectors x kTileWeights fill the registers that the operands leave.
constexpr size_t kTileVectors = kRegisters / 8;
constexpr size_t kTileWeights = kRegisters == 16 ? 4 : 6;

template <size_t kCount>
void multiply_tile(const uint8_t* panel, size_t depth, const ByteWeights* weights, int32_t* out) {
  for (size_t row = 0; row < kPanelRows; row += kTileVectors * kFloats) {
    I32 sums[kCount * kTileVectors];
    unroll<kCount * kTileVectors>([&](auto s) ROTAQ_INLINE_LAMBDA {
      sums[s] = hn::Set(kI32, (kByteOffset - 128) * weights[s / kTileVectors].sum);
    });
    const uint8_t* column = panel + row * 4;
    for (size_t i = 0; i < depth; i += 4, column += kPanelRows * 4) {
      U8 bytes[kTileVectors];
      unroll<kTileVectors>(
          [&](auto v) ROTAQ_INLINE_LAMBDA { bytes[v] = hn::Load(kU8, column + v * kVectorBytes); });
      unroll<kCount>([&](auto w) ROTAQ_INLINE_LAMBDA {
        const I8 quad = broadcast_quad(weights[w].values + i);
        unroll<kTileVectors>([&](auto v) ROTAQ_INLINE_LAMBDA {
          sums[w * kTileVectors + v] = dot_bytes(sums[w * kTileVectors + v], bytes[v], quad);
        });
      });
    }
    unroll<kCount * kTileVectors>([&](auto s) ROTAQ_INLINE_LAMBDA {
      hn::Store(sums[s], kI32,
                out + s / kTileVectors * kPanelRows + row + s % kTileVectors * kFloats);
    });
  }
}

void multiply_panel(const uint8_t* panel, size_t depth, const ByteWeights* weights, size_t count,
                    int32_t* out) {
  size_t w = 0;
  for (; w + kTileWeights <= count; w += kTileWeights) {
    multiply_tile<kTileWeights>(panel, depth, weights + w, out + w * kPanelRows);
  }
  for (; w + 2 <= count; w += 2) multiply_tile<2>(panel, depth, weights + w, out + w * kPanelRows);
  if (w < count) multiply_tile<1>(panel, depth, weights + w, out + w * kPanelRows);
}

int32_t sum_bytes(const int8_t* values, size_t count) {
  I32 sums = hn::Zero(kI32);
  size_t i = 0;
  for (; i + kVectorBytes <= count; i += kVectorBytes) {
    sums = dot_bytes(sums, hn::Set(kU8, kByteOffset + 1), hn::LoadU(kI8, values + i));
  }
  int32_t sum = hn::GetLane(hn::SumOfLanes(kI32, sums));
  for (; i < count; ++i) sum += values[i];
  return sum;
}

int32_t sum_squares(const int8_t* values, size_t count) {
  I32 sums = hn::Zero(kI32);
  for (size_t i = 0; i < count; i += kVectorBytes) {
    const I8 sizes = hn::Abs(hn::LoadU(kI8, values + i));
    sums = dot_bytes(sums, hn::Add(hn::BitCast(kU8, sizes), hn::Set(kU8, kByteOffset)), sizes);
  }
  return hn::GetLane(hn::SumOfLanes(kI32, sums));
}

}  // namespace rotaq::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rotaq::detail {

int32_t sum_bytes(const int8_t* values, size_t count) {
  return ROTAQ_DISPATCH(sum_bytes)(values, count);
}

int32_t sum_squares(const int8_t* values, size_t count) {
  return ROTAQ_DISPATCH(sum_squares)(values, count);
}

void multiply_panel(const uint8_t* panel, size_t depth, const ByteWeights* weights, size_t count,
                    int32_t* out) {
  ROTAQ_DISPATCH(multiply_panel)(panel, depth, weights, count, out);
}

}  // namespace rotaq::detail
#endif
