// Facts about this CPU and the share of it that the process may use.
#include "base/cpu.h"

#include <sched.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iterator>
#include <limits>
#include <set>
#include <sstream>
#include <vector>

#include "base/cpu_topology.h"
#include "base/text.h"

#if __FINITE_MATH_ONLY__
#error "tilecast's results depend on NaN and infinity: build it without -ffast-math or -Ofast"
#endif

namespace tilecast {
namespace {

constexpr std::array<std::string_view, 3> kIsaNames{"baseline", "avx2", "avx512"};
constexpr double kNoQuota = std::numeric_limits<int>::max();
constexpr std::string_view kProcessorsFolder = "/sys/devices/system/cpu";

#ifdef __x86_64__
using Registers = std::array<unsigned, 4>;  // EAX to EDX.

/// Zeros if the CPU lacks the leaf.
Registers cpuid(unsigned leaf) {
  Registers words{};
  auto& [a, b, c, d] = words;
  __get_cpuid(leaf, &a, &b, &c, &d);
  return words;
}

std::string cpu_name() {
  const std::array<Registers, 4> brand{cpuid(0x80000002), cpuid(0x80000003), cpuid(0x80000004)};
  std::istringstream text(reinterpret_cast<const char*>(brand.data()));
  return join(std::vector(std::istream_iterator<std::string>(text), {}), std::identity(), " ");
}

/// The compiler's checks include whether the system saves the registers.
Isa best_isa() {
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("f16c");
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  if (!avx2) return Isa::baseline;
  return avx512 ? Isa::avx512 : Isa::avx2;
}

bool has_vnni(Isa isa) {
  if (isa == Isa::avx512) return __builtin_cpu_supports("avx512vnni");
  return isa == Isa::avx2 && __builtin_cpu_supports("avxvnni");
}

bool is_amd() { return __builtin_cpu_is("amd"); }
#else
std::string cpu_name() { return "AArch64"; }
Isa best_isa() { return Isa::baseline; }
bool has_vnni(Isa /*isa*/) { return false; }
bool is_amd() { return false; }
#endif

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
  const auto cache = [](int level) { return data_cache_bytes(kProcessorsFolder, level); };
  const Isa isa = std::min(best_isa(), allowed_isa());
  // A limit to AVX2 means plain AVX2.
  const bool vnni = has_vnni(isa) && isa_limit() != isa_name(Isa::avx2);
  return {cpu_name(),
          isa,
          cache(2).value_or(kCommonL2),
          cache(1).value_or(kCommonL1),
          cache(3).value_or(0),
          vnni,
          is_amd()};
}

/// In CPUs. Version 2 keeps "quota period" in one file ("max" for none), version 1 in two (-1).
double quota_in(const std::string& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group + "/cpu.max") >> quota >> period)) {
    std::ifstream(group + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(group + "/cpu.cfs_period_us") >> period;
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
    // Strings, since libstdc++ can crash if joining two paths runs out of memory.
    std::string group = "/sys/fs/cgroup/" + controllers;
    quota = std::min(quota, quota_in(group));
    for (const auto& part : std::filesystem::path(path).relative_path()) {
      quota = std::min(quota, quota_in(group += "/" + part.string()));
    }
  }
  return quota;
}

int cores_in_affinity_mask() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) != 0) return 1;
  static const std::vector<int> core_of =
      cores_of_processors(kProcessorsFolder, static_cast<int>(sysconf(_SC_NPROCESSORS_CONF)));
  std::set<int> cores;
  for (int i = 0; i < CPU_SETSIZE; ++i) {
    if (CPU_ISSET(i, &mask)) cores.insert(i < std::ssize(core_of) ? core_of[i] : i);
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
