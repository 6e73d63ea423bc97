// What this build of tilecast is, and what it runs on.
#pragma once

#include <string_view>

namespace tilecast {

std::string_view version();

/// The SIMD target in use: "avx512", "avx2" or "baseline", which is NEON on Arm. The environment
/// variable TILECAST_ISA limits it.
std::string_view isa();

}  // namespace tilecast
