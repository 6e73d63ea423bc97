// Moving elements between any two layouts.
#pragma once

#include <cstdint>
#include <cstring>

#include "kernels/kernel.h"
#include "layout/strided_loop.h"

namespace tilecast {

/// The planes may not overlap. If the copy transposes, it prefetches what lies `ahead` bytes on
/// from each line of `from`, unless that is 0.
void copy_plane(const Plane& to, const Plane& from, int64_t rows, int64_t columns,
                int64_t element_size, int64_t ahead = 0);

/// The same for planes with contiguous rows, but around the caches, which spares reading the lines
/// that are overwritten. Other threads see the result after finish_streaming().
void stream_plane(const Plane& to, const Plane& from, int64_t rows, int64_t columns,
                  int64_t element_size);
void finish_streaming();

/// The layouts have one shape.
Kernel copy_kernel(const Layout& to, const Layout& from, int64_t element_size);

/// Asks L2 for the line `steps` * `step_bytes` on from `base`, which need not be an address of
/// ours.
inline void prefetch(const void* base, std::uint64_t steps, std::uint64_t step_bytes = 1) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(base) + steps * step_bytes;
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(*-int-to-ptr)
}

/// Copies at least `kChunk` bytes. Up to a few hundred are over before a call to memcpy has chosen
/// its method.
template <int64_t kChunk>
[[gnu::always_inline]] inline void copy_short(std::byte* to, const std::byte* from, int64_t bytes) {
  for (int64_t i = 0; i < bytes - kChunk; i += kChunk) {
    std::memcpy(to + i, from + i, kChunk);
    asm volatile("");  // Keeps the compiler from turning the loop into that call.
  }
  std::memcpy(to + bytes - kChunk, from + bytes - kChunk, kChunk);
}

}  // namespace tilecast
