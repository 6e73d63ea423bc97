// Facts about this CPU and the share of it that the process may use.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tilecast {

inline constexpr std::int64_t kCacheLine = 64;

/// The SIMD targets that kernels are built for. The baseline is NEON on Arm.
enum class Isa : std::uint8_t { baseline, avx2, avx512 };

struct Cpu {
  std::string name;
  Isa isa;                ///< The best that the CPU has and TILECAST_ISA allows.
  std::int64_t l2_bytes;  ///< Of one core.
  std::int64_t l1_bytes;  ///< For data, of one core.
  std::int64_t l3_bytes;  ///< Of one group of cores that share it; 0 if there is none.
  bool vnni = false;      ///< Whether `isa` comes with the instructions for integer dot products.
  bool separate_adders = false;  ///< Whether vectors are added apart from the multipliers.
};

const Cpu& cpu();
std::string_view isa_name(Isa isa);

/// The physical cores in the affinity mask, capped by the cgroup's CPU quota.
int available_cores();

}  // namespace tilecast
