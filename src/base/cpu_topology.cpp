// What Linux says of caches and cores.
#include "base/cpu_topology.h"

#include <fmt/format.h>

#include <fstream>
#include <string>

namespace tilecast {
namespace {

template <class T>
std::optional<T> first_value_in(const std::filesystem::path& file) {
  T value{};
  return std::ifstream(file) >> value ? std::optional(value) : std::nullopt;
}

}  // namespace

std::optional<std::int64_t> data_cache_bytes(const std::filesystem::path& folder, int level) {
  for (int index = 0;; ++index) {
    const std::filesystem::path cache = folder / fmt::format("cpu0/cache/index{}", index);
    const std::optional<int> found = first_value_in<int>(cache / "level");
    if (!found) return std::nullopt;
    if (*found != level || first_value_in<std::string>(cache / "type") == "Instruction") continue;
    const std::int64_t kibibytes = first_value_in<int>(cache / "size").value_or(0);
    if (kibibytes > 0) return kibibytes << 10;
  }
}

std::vector<int> cores_of_processors(const std::filesystem::path& folder, int count) {
  std::vector<int> cores;
  for (int i = 0; i < count; ++i) {
    const std::string siblings = fmt::format("cpu{}/topology/thread_siblings_list", i);
    cores.push_back(first_value_in<int>(folder / siblings).value_or(i));
  }
  return cores;
}

}  // namespace tilecast
