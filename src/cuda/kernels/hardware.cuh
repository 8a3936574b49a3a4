#pragma once

// The instructions that CUDA C++ has no plain word for. The tests' emulation has its own version
// of this file, and of no other.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>

namespace rotaq::detail::gpu {

__device__ inline uint8_t* shared_memory() {
  extern __shared__ uint4 bytes[];
  return reinterpret_cast<uint8_t*>(bytes);
}

__device__ inline float from_half(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }

// Two values rounded to nearest, `low` in the low bits.
__device__ inline uint32_t to_halves(float low, float high) {
  uint32_t bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

__device__ inline uint16_t to_bfloat(float value) {
  return __bfloat16_as_ushort(__float2bfloat16_rn(value));
}

// With a relative error under 1e-6, and zero for a subnormal result.
__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Nibble i of `selectors` chooses byte i of the result among the eight of `low` and `high`. If the
// nibble's top bit is set, the byte's top bit fills the byte.
__device__ inline uint32_t permute(uint32_t low, uint32_t high, uint32_t selectors) {
  uint32_t bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selectors));
  return bytes;
}

// The bits of `ones` where `mask` is set, and else those of `zeros`.
__device__ inline uint32_t select_bits(uint32_t mask, uint32_t ones, uint32_t zeros) {
  uint32_t bits;
  asm("lop3.b32 %0, %1, %2, %3, 0xCA;" : "=r"(bits) : "r"(mask), "r"(ones), "r"(zeros));
  return bits;
}

__device__ inline void prefetch_line(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(global)));
}

// Loads data that is read once, and does not change during the kernel.
__device__ inline uint4 load_once(const void* global) {
  uint4 v;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(__cvta_generic_to_global(global)));
  return v;
}

// Starts to copy 16 aligned bytes. A thread's copies up to each `end_copy_group` are a group.
__device__ inline void start_copy(const void* global, void* shared) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(
                   static_cast<uint32_t>(__cvta_generic_to_shared(shared))),
               "l"(__cvta_generic_to_global(global))
               : "memory");
}

__device__ inline void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's groups but the last `kPending`.
template <int kPending>
__device__ inline void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// The tensor cores add the product of a 16-row A and an 8-column B to C. With g = lane / 4 and
// t = lane % 4, and each register a piece of 4 bytes along the summed axis, a lane holds
//
//   a[0]: row g, piece t       a[2]: row g, piece 4 + t       b0: column g, piece t
//   a[1]: row g + 8, piece t   a[3]: row g + 8, piece 4 + t   b1: column g, piece 4 + t
//   c[0], c[1]: row g, columns 2t and 2t + 1                  c[2], c[3]: the same of row g + 8

__device__ inline void multiply_bytes(const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                                      int (&c)[4]) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

__device__ inline void multiply_halves(const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                                       float (&c)[4]) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Each lane names a row of 16 aligned bytes, and gets as pieces[i] piece t of lane 8i + g's row.
__device__ inline void load_pieces(const void* shared, uint32_t (&pieces)[4]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pieces[0]), "=r"(pieces[1]), "=r"(pieces[2]), "=r"(pieces[3])
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(shared)))
               : "memory");
}

}  // namespace rotaq::detail::gpu
