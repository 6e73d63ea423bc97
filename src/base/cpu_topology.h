// What Linux says of caches and cores. A container may hide any of its files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

namespace tilecast {

/// Of the first processor in `folder`, which is laid out as /sys/devices/system/cpu is.
std::optional<std::int64_t> data_cache_bytes(const std::filesystem::path& folder, int level);

/// For each of `count` processors, the first that shares its physical core.
std::vector<int> cores_of_processors(const std::filesystem::path& folder, int count);

}  // namespace tilecast
