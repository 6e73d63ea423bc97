// Aligned memory: a bounded pool of huge-page blocks, and an arena for weights.
#include "base/memory.h"

#include <sys/mman.h>
#include <tilecast/caches.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <vector>

#include "base/accelerator.h"
#include "base/check.h"
#include "base/cpu.h"
#include "base/integers.h"
#include "base/sanitizer.h"
#include "base/shared_lock.h"

namespace tilecast {
namespace {

constexpr int64_t kHugePage = 2 << 20;
// From this size on malloc maps fresh pages or trims them again, so reuse is up to us.
constexpr int64_t kLargeBlock = 128 << 10;
constexpr int64_t kPoolBytes = int64_t{1} << 30;
constexpr int kPoolBlocks = 64;

struct Mapping {
  std::byte* data;
  int64_t bytes;
};

[[noreturn]] void out_of_memory(int64_t bytes) {
  fail(ErrorKind::memory, "out of memory: could not allocate {} bytes", bytes);
}

void unmap(Mapping mapping) {
  if (mapping.bytes > 0) munmap(mapping.data, mapping.bytes);
}

Mapping map(int64_t wanted) {
  const int64_t bytes = round_up(wanted, sysconf(_SC_PAGESIZE));
  const int64_t slack = bytes >= kHugePage ? kHugePage : 0;
  const auto attempt = [&] {
    return mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  };
  void* mapped = attempt();
  if (mapped == MAP_FAILED) {
    release_idle_blocks();
    mapped = attempt();
  }
  if (mapped == MAP_FAILED) out_of_memory(wanted);
  auto* start = static_cast<std::byte*>(mapped);
  if (slack == 0) return {start, bytes};
  const auto address = reinterpret_cast<std::intptr_t>(start);
  const int64_t head = round_up(address, kHugePage) - address;
  unmap({start, head});
  unmap({start + head + bytes, slack - head});
  madvise(start + head, bytes, MADV_HUGEPAGE);
  return {start + head, bytes};
}

class BlockPool {
 public:
  /// Giving back happens in destructors, and so may not allocate.
  BlockPool() { idle_.reserve(kPoolBlocks + 1); }

  /// The most recently used idle block that wastes at most a quarter, or a new one.
  Mapping take(int64_t bytes) {
    {
      const auto lock = lock_shared_state();
      const auto found = std::find_if(idle_.rbegin(), idle_.rend(), [&](const Mapping& block) {
        return bytes <= block.bytes && block.bytes <= bytes + bytes / 4;
      });
      if (found != idle_.rend()) {
        const Mapping block = *found;
        idle_.erase(std::next(found).base());
        idle_bytes_ -= block.bytes;
        return block;
      }
    }
    return map(bytes);
  }

  void give_back(Mapping block) {
    const auto lock = lock_shared_state();
    idle_.push_back(block);
    idle_bytes_ += block.bytes;
    trim(kPoolBytes);
  }

  void trim(int64_t limit) {
    const auto lock = lock_shared_state();
    while (idle_bytes_ > limit || count(idle_) > kPoolBlocks) {
      idle_bytes_ -= idle_.front().bytes;
      unmap(idle_.front());
      idle_.erase(idle_.begin());
    }
  }

  int64_t idle_bytes() const {
    const auto lock = lock_shared_state();
    return idle_bytes_;
  }

 private:
  std::vector<Mapping> idle_;  // Oldest first.
  int64_t idle_bytes_ = 0;
};

/// Never destroyed, since tensors in static storage may be freed after it would be.
BlockPool& block_pool() {
  static auto* const instance = new BlockPool;
  return *instance;
}

std::atomic<int64_t> allocated_bytes = 0;
std::atomic<int64_t> peak_bytes = 0;

/// A block that counts as allocated until `release` frees it.
Block counted(std::byte* data, int64_t bytes, const auto& release) {
  const int64_t now = allocated_bytes += bytes;
  for (int64_t peak = peak_bytes; peak < now && !peak_bytes.compare_exchange_weak(peak, now);) {
  }
  return {data, [bytes, release](std::byte* block) {
            allocated_bytes -= bytes;
            release(Mapping{block, bytes});
          }};
}

/// AddressSanitizer knows the bounds and the lifetime only of what comes from malloc.
bool is_small(int64_t bytes) { return bytes < kLargeBlock || kAddressSanitizer; }

Block allocate_small(int64_t bytes) {
  // malloc keeps freed blocks at hand for each thread, which aligned_alloc does not use.
  void* data = std::malloc(bytes + kCacheLine);
  if (data == nullptr) out_of_memory(bytes);
  std::byte* aligned = align_to_cache_line(static_cast<std::byte*>(data));
  poison(static_cast<std::byte*>(data), aligned - static_cast<std::byte*>(data));
  poison(aligned + bytes, static_cast<std::byte*>(data) + kCacheLine - aligned);
  return counted(aligned, bytes, [data](Mapping) { std::free(data); });
}

}  // namespace

std::byte* align_to_cache_line(std::byte* data) {
  return data + -reinterpret_cast<std::uintptr_t>(data) % kCacheLine;
}

Block allocate(int64_t bytes) {
  if (is_small(bytes)) return allocate_small(bytes);
  const Mapping block = block_pool().take(bytes);
  return counted(block.data, block.bytes, [](Mapping freed) { block_pool().give_back(freed); });
}

Block allocate_unpooled(int64_t bytes) {
  if (is_small(bytes)) return allocate_small(bytes);
  const Mapping block = map(bytes);
  return counted(block.data, block.bytes, unmap);
}

MemoryStats memory_stats(Device device) {
  if (device != Device::cpu) return accelerator().memory_stats();
  return {allocated_bytes, peak_bytes, block_pool().idle_bytes()};
}

void reset_peak_memory_stats() {
  peak_bytes = allocated_bytes.load();
  if (const Accelerator* device = started_accelerator) device->reset_peak_memory();
}

void release_idle_blocks() { block_pool().trim(0); }

void empty_cache() {
  release_idle_blocks();
  if (const Accelerator* device = started_accelerator) device->empty_cache();
}

Block WeightArena::allocate(int64_t bytes) {
  // Untouched pages cost nothing, so a chunk may be far larger than what it ends up holding.
  constexpr int64_t kChunk = 64 * kHugePage;
  // A model of a few tiny weights should not fault in a huge page.
  constexpr int64_t kTiny = 16 << 10;
  if ((!chunk_ && bytes < kTiny) || kAddressSanitizer) return allocate_small(bytes);
  if (used_ + bytes > capacity_) {
    const Mapping chunk = map(std::max(kChunk, bytes));
    chunk_ = {chunk.data, [chunk](std::byte*) { unmap(chunk); }};
    capacity_ = chunk.bytes;
    used_ = 0;
  }
  // Only what is handed out counts as allocated.
  Block block = counted(chunk_.get() + used_, bytes, [chunk = chunk_](Mapping) {});
  used_ += round_up(bytes, kCacheLine);
  return block;
}

}  // namespace tilecast
