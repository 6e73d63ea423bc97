// The SIMD targets that are built, and the choice among them. Include before any Highway header.
#pragma once

#include <hwy/detect_compiler_arch.h>

#include "base/cpu.h"

#if HWY_ARCH_X86
// Every target from HWY_SSE2's bit on is a baseline that needs no run-time check.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | ~((HWY_SSSE3 << 1) - 1)))
#else
#define HWY_COMPILE_ONLY_STATIC
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#endif

namespace tilecast {

template <class Function>
Function* choose_target(Function* baseline, std::type_identity_t<Function*> avx2,
                        std::type_identity_t<Function*> avx512) {
  if (cpu().isa >= Isa::avx512 && avx512 != nullptr) return avx512;
  return cpu().isa >= Isa::avx2 && avx2 != nullptr ? avx2 : baseline;
}

}  // namespace tilecast

/// The version of a per-target function for this CPU. Highway's own dispatch would share its
/// state with the rest of the process and need its library at run time.
#define TC_DISPATCH(function)                                                          \
  ::tilecast::choose_target(&HWY_STATIC_DISPATCH(function), HWY_CHOOSE_AVX2(function), \
                            HWY_CHOOSE_AVX3(function))
