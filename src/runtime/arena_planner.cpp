// Places values of known lifetimes in one block of memory.
#include "runtime/arena_planner.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <utility>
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

/// The tightest, but its time grows with the square of the values.
void place_largest_first(std::vector<Lifetime*> order) {
  std::ranges::sort(order, {},
                    [](const Lifetime* value) { return std::pair(-value->bytes, value); });
  std::vector<Lifetime> placed;
  for (Lifetime* value : order) {
    value->offset = smallest_gap(placed, *value);
    placed.insert(std::ranges::upper_bound(placed, value->offset, {}, &Lifetime::offset), *value);
  }
}

/// Each takes the smallest block that an earlier value has left, or a new one.
void place_in_order(std::vector<Lifetime*> order) {
  using Extent = std::pair<int64_t, int64_t>;  // Bytes and offset.
  std::ranges::sort(order, {},
                    [](const Lifetime* value) { return std::pair(value->first, value); });
  std::multimap<int, Extent> taken;  // By the last step.
  std::set<Extent> left;
  int64_t end = 0;
  for (Lifetime* value : order) {
    while (!taken.empty() && taken.begin()->first < value->first) {
      left.insert(taken.extract(taken.begin()).mapped());
    }
    const auto fit = left.lower_bound({value->bytes, 0});
    const Extent block = fit != left.end()
                             ? left.extract(fit).value()
                             : Extent{value->bytes, std::exchange(end, end + value->bytes)};
    value->offset = block.second;
    taken.emplace(value->last, block);
  }
}

}  // namespace

ArenaSize place_in_arena(std::span<Lifetime> values) {
  // Placing this many tightly takes some tens of milliseconds.
  constexpr int kMostPlacedTightly = 8192;
  std::vector<Lifetime*> order;
  for (Lifetime& value : values) {
    value.bytes = round_up(value.bytes, kCacheLine);
    order.push_back(&value);
  }
  (count(values) <= kMostPlacedTightly ? place_largest_first : place_in_order)(std::move(order));
  ArenaSize size{0, peak_of_live_bytes(values)};
  for (const Lifetime& value : values)
    size.bytes = std::max(size.bytes, value.offset + value.bytes);
  return size;
}

}  // namespace tilecast
