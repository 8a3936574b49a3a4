#pragma once

// Which instruction sets are built, and how a call reaches the chosen one. A kernel file has
// this shape:
//
//   #include "simd/isa.h"                       first, since it configures Highway
//   #undef HWY_TARGET_INCLUDE
//   #define HWY_TARGET_INCLUDE "dir/file.cc"
//   #include <hwy/foreach_target.h>             compiles the file once for each instruction set
//   #include "simd/primitives-inl.h"
//   HWY_BEFORE_NAMESPACE();
//   namespace rotaq::detail::HWY_NAMESPACE { void kernel() {...} }
//   HWY_AFTER_NAMESPACE();
//   #if HWY_ONCE
//   namespace rotaq::detail { void kernel() { ROTAQ_DISPATCH(kernel)(); } }
//   #endif

#include <array>
#include <atomic>
#include <cstddef>

#define HWY_WANT_AVX3_DL
#define HWY_COMPILE_ALL_ATTAINABLE
// Kernels need whole 128-bit blocks, so the fallback is the emulated vector and not one lane.
// The GCC 12 bug for which Highway avoids it is in MulHigh, which no kernel uses.
#define HWY_BROKEN_EMU128 0
#define HWY_DISABLED_TARGETS (~(HWY_AVX3_DL | HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128))
#include <hwy/detect_targets.h>

// The versions of a kernel, best first.
#ifdef HWY_COMPILE_ONLY_STATIC  // For checks: only the instruction set of the compiler's flags.
#define ROTAQ_VERSIONS(kernel) &HWY_STATIC_DISPATCH(kernel)
#elif HWY_ARCH_X86_64
#define ROTAQ_VERSIONS(kernel) \
  &N_AVX3_DL::kernel, &N_AVX3::kernel, &N_AVX2::kernel, &N_EMU128::kernel
#elif HWY_ARCH_ARM_A64
#define ROTAQ_VERSIONS(kernel) &N_NEON::kernel, &N_EMU128::kernel
#else
#define ROTAQ_VERSIONS(kernel) &N_EMU128::kernel
#endif

#define ROTAQ_DISPATCH(kernel)                                \
  ([] {                                                       \
    static constexpr std::array kAll{ROTAQ_VERSIONS(kernel)}; \
    return kAll[::rotaq::detail::active_isa()];               \
  }())

namespace rotaq::detail {

extern std::atomic<int> chosen_isa;  // A position in ROTAQ_VERSIONS, or -1 before the first use.
int choose_isa();

inline size_t active_isa() {
  const int chosen = chosen_isa.load(std::memory_order_relaxed);
  return chosen >= 0 ? chosen : choose_isa();
}

}  // namespace rotaq::detail
