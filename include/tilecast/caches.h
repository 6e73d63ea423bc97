// What the library keeps between calls: freed memory, and the plans of eager calls.
#pragma once

#include <tilecast/device.h>

#include <cstdint>

namespace tilecast {

struct MemoryStats {
  std::int64_t allocated_bytes;  ///< In use by tensors, models and running calls.
  std::int64_t peak_bytes;       ///< The most that was in use at once.
  std::int64_t cached_bytes;     ///< Freed, and kept in the pool.
};

MemoryStats memory_stats(Device device = Device::cpu);
/// Starts `peak_bytes` again from what is in use now, on every device.
void reset_peak_memory_stats();
/// Returns the pools' idle blocks to the operating system.
void empty_cache();

struct CacheInfo {
  std::int64_t hits, misses, size, max_size;
};

inline constexpr std::int64_t kDefaultCachedPlans = 1024;

/// Bounds the cached plans of copies and other eager calls. Models keep their own.
void set_reshape_cache(bool enabled = true, std::int64_t max_size = kDefaultCachedPlans);
CacheInfo cache_info();

}  // namespace tilecast
