// Facts about this CPU and the share of it that the process may use.
#include "base/cpu.h"

#include <cpuinfo.h>
#include <sched.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <limits>
#include <set>

#include "base/text.h"

namespace tilecast {
namespace {

constexpr std::array<std::string_view, 3> kIsaNames{"baseline", "avx2", "avx512"};
constexpr double kNoQuota = std::numeric_limits<int>::max();

Isa best_isa() {
  const bool avx2 = cpuinfo_has_x86_avx2() && cpuinfo_has_x86_fma3() && cpuinfo_has_x86_f16c() &&
                    cpuinfo_has_x86_bmi2();
  const bool avx512 = cpuinfo_has_x86_avx512f() && cpuinfo_has_x86_avx512vl() &&
                      cpuinfo_has_x86_avx512dq() && cpuinfo_has_x86_avx512bw();
  if (!avx2) return Isa::baseline;
  return avx512 ? Isa::avx512 : Isa::avx2;
}

/// VNNI on 256-bit vectors without AVX-512, which older versions of cpuinfo do not report.
bool has_avx_vnni() {
#ifdef __x86_64__
  std::array<unsigned, 4> words{};
  auto& [a, b, c, d] = words;
  return __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 && (a & bit_AVXVNNI) != 0;
#else
  return false;
#endif
}

std::string_view isa_limit() {
  const char* limit = std::getenv("TILECAST_ISA");
  return limit != nullptr && *limit != '\0' ? limit : kIsaNames.back();
}

Isa allowed_isa() {
  const std::string_view limit = isa_limit();
  const auto* found = std::ranges::find(kIsaNames, limit);
  check(found != kIsaNames.end(), "TILECAST_ISA is \"{}\", but must be one of {}", limit,
        join(kIsaNames));
  return static_cast<Isa>(found - kIsaNames.begin());
}

Cpu detect() {
  constexpr std::int64_t kCommonL1 = 32 << 10;
  constexpr std::int64_t kCommonL2 = 512 << 10;
  if (!cpuinfo_initialize()) return {"unknown", Isa::baseline, kCommonL2, kCommonL1, 0};
  const auto size_or = [](const cpuinfo_cache* cache, std::int64_t usual) {
    return cache != nullptr ? cache->size : usual;
  };
  const Isa isa = std::min(best_isa(), allowed_isa());
  // A limit to AVX2 means plain AVX2.
  const bool avx_vnni = isa == Isa::avx2 && isa_limit() != isa_name(Isa::avx2) && has_avx_vnni();
  return {cpuinfo_get_package(0)->name,
          isa,
          size_or(cpuinfo_get_l2_cache(0), kCommonL2),
          size_or(cpuinfo_get_l1d_cache(0), kCommonL1),
          size_or(cpuinfo_get_l3_cache(0), 0),
          isa == Isa::avx512 ? cpuinfo_has_x86_avx512vnni() : avx_vnni,
          cpuinfo_get_core(0)->vendor == cpuinfo_vendor_amd};
}

/// In CPUs. Version 2 keeps "quota period" in one file ("max" for none), version 1 in two (-1).
double quota_in(const std::filesystem::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : kNoQuota;
}

/// The tightest quota among the process's cgroup and its ancestors.
double cgroup_quota() {
  double quota = kNoQuota;
  std::ifstream groups("/proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, path)) {
    std::filesystem::path group = std::filesystem::path("/sys/fs/cgroup") / controllers;
    quota = std::min(quota, quota_in(group));
    for (const auto& part : std::filesystem::path(path).relative_path()) {
      quota = std::min(quota, quota_in(group /= part));
    }
  }
  return quota;
}

int cores_in_affinity_mask() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) != 0) return 1;
  if (!cpuinfo_initialize()) return CPU_COUNT(&mask);
  std::set<const cpuinfo_core*> cores;
  for (std::uint32_t i = 0; i < cpuinfo_get_processors_count(); ++i) {
    const cpuinfo_processor* processor = cpuinfo_get_processor(i);
    if (CPU_ISSET(processor->linux_id, &mask)) cores.insert(processor->core);
  }
  return static_cast<int>(cores.size());
}

}  // namespace

const Cpu& cpu() {
  static const Cpu facts = detect();
  return facts;
}

std::string_view isa_name(Isa isa) { return kIsaNames.at(static_cast<std::size_t>(isa)); }

int available_cores() {
  return std::max(1, std::min(cores_in_affinity_mask(), static_cast<int>(cgroup_quota())));
}

}  // namespace tilecast
