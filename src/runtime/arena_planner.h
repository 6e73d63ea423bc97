// Places values of known lifetimes in one block of memory.
#pragma once

#include <span>

#include "base/integers.h"

namespace tilecast {

struct Lifetime {
  int64_t bytes;
  int first;  ///< The step that writes it first.
  int last;   ///< The step that uses it last.
  int64_t offset = 0;
};

struct ArenaSize {
  int64_t bytes = 0;
  int64_t live_bytes = 0;  ///< The most that is alive at once, which no placing can beat.
};

/// Sets the offsets, which are multiples of a cache line: largest first, each into the smallest
/// gap that the values alive beside it leave. Thousands of values are placed in the order of their
/// steps.
ArenaSize place_in_arena(std::span<Lifetime> values);

}  // namespace tilecast
