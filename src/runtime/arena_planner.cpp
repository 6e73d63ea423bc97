// Places values of known lifetimes in one block of memory.
#include "runtime/arena_planner.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "base/cpu.h"

namespace tilecast {
namespace {

int64_t peak_of_live_bytes(std::span<const Lifetime> values) {
  std::vector<int64_t> change;
  for (const Lifetime& value : values) {
    change.resize(std::max<std::size_t>(change.size(), value.last + 2));
    change[value.first] += value.bytes;
    change[value.last + 1] -= value.bytes;
  }
  int64_t live = 0;
  int64_t peak = 0;
  for (const int64_t bytes : change) peak = std::max(peak, live += bytes);
  return peak;
}

/// `placed` is sorted by offset.
int64_t smallest_gap(std::span<const Lifetime> placed, const Lifetime& value) {
  int64_t free_from = 0;
  int64_t best = -1;
  int64_t best_size = std::numeric_limits<int64_t>::max();
  for (const Lifetime& other : placed) {
    if (other.last < value.first || value.last < other.first) continue;
    const int64_t gap = other.offset - free_from;
    if (value.bytes <= gap && gap < best_size) {
      best = free_from;
      best_size = gap;
    }
    free_from = std::max(free_from, other.offset + other.bytes);
  }
  return best >= 0 ? best : free_from;
}

}  // namespace

ArenaSize place_in_arena(std::span<Lifetime> values) {
  std::vector<Lifetime*> order;
  for (Lifetime& value : values) {
    value.bytes = round_up(value.bytes, kCacheLine);
    order.push_back(&value);
  }
  std::ranges::sort(order, {},
                    [](const Lifetime* value) { return std::pair(-value->bytes, value); });
  ArenaSize size{0, peak_of_live_bytes(values)};
  std::vector<Lifetime> placed;
  for (Lifetime* value : order) {
    value->offset = smallest_gap(placed, *value);
    size.bytes = std::max(size.bytes, value->offset + value->bytes);
    placed.insert(std::ranges::upper_bound(placed, value->offset, {}, &Lifetime::offset), *value);
  }
  return size;
}

}  // namespace tilecast
