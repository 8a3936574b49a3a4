#include "simd/isa.h"

#include <hwy/targets.h>

#include <cstdlib>
#include <string>

#if HWY_ARCH_ARM_A64 && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "base/check.h"
#include "rotaq/runtime.h"

namespace rotaq {
namespace detail {
namespace {

struct Isa {
  std::string_view name;
  int64_t target;
};

// In the order of ROTAQ_VERSIONS.
constexpr Isa kIsas[] = {
#if HWY_ARCH_X86_64 && (HWY_TARGETS & HWY_AVX3_DL)
    {"avx512_vnni", HWY_AVX3_DL},
#endif
#if HWY_ARCH_X86_64 && (HWY_TARGETS & HWY_AVX3)
    {"avx512", HWY_AVX3},
#endif
#if HWY_ARCH_X86_64 && (HWY_TARGETS & HWY_AVX2)
    {"avx2", HWY_AVX2},
#endif
#if HWY_ARCH_ARM_A64 && (HWY_TARGETS & HWY_NEON)
    {"neon", HWY_NEON},
#endif
#if HWY_TARGETS & HWY_EMU128
    {"portable", HWY_EMU128},
#endif
};

bool runs_here(const Isa& isa) {
  if (isa.target == HWY_EMU128) return true;
#if HWY_ARCH_ARM_A64 && defined(__linux__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return false;
#endif
  return (HWY_SUPPORTED_TARGETS & isa.target) != 0;
}

void select_isa(std::string_view name, const char* asker) {
  std::string choices;
  for (const Isa& isa : kIsas) {
    if (!runs_here(isa)) continue;
    if (name == isa.name) {
      chosen_isa = static_cast<int>(&isa - kIsas);
      return;
    }
    choices.append(choices.empty() ? "" : ", ").append(isa.name);
  }
  fail(asker, ": this processor runs ", choices, "; got '", name, "'");
}

}  // namespace

std::atomic<int> chosen_isa = -1;

int choose_isa() {
  const char* forced = std::getenv("ROTAQ_ISA");
  select_isa(forced != nullptr && *forced != '\0' ? forced : supported_isas().front(), "ROTAQ_ISA");
  return chosen_isa;
}

}  // namespace detail

std::vector<std::string_view> supported_isas() {
  std::vector<std::string_view> names;
  for (const detail::Isa& isa : detail::kIsas) {
    if (detail::runs_here(isa)) names.push_back(isa.name);
  }
  return names;
}

std::string_view isa() { return detail::kIsas[detail::active_isa()].name; }

void set_isa(std::string_view name) { detail::select_isa(name, "set_isa"); }

}  // namespace rotaq
