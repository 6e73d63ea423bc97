// Aligned memory: a bounded pool of huge-page blocks, and an arena for weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace tilecast {

/// Uninitialised bytes that start on a cache line.
using Block = std::shared_ptr<std::byte>;

/// A large block returns to a bounded pool when freed, which spares the next one its page faults.
Block allocate(std::int64_t bytes);

/// A large block returns to the operating system when freed.
Block allocate_unpooled(std::int64_t bytes);

/// Returns the pool's idle blocks to the operating system.
void release_idle_blocks();

/// The first address from `data` on that starts a cache line.
std::byte* align_to_cache_line(std::byte* data);

/// Lays blocks that live and die together end to end, so that they share huge pages.
class WeightArena {
 public:
  Block allocate(std::int64_t bytes);

 private:
  Block chunk_;
  std::int64_t capacity_ = 0;
  std::int64_t used_ = 0;
};

}  // namespace tilecast
