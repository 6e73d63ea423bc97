// Integer helpers for sizes and work splits.
#pragma once

#include <cstdint>
#include <iterator>

namespace tilecast {

using std::int64_t;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/// The length of a container, as an index type.
template <class Range>
constexpr int count(const Range& items) {
  return static_cast<int>(std::size(items));
}

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
};

/// Part `index` of `total` items dealt into `parts` runs whose lengths differ by at most one.
constexpr Range even_part(int64_t total, int64_t parts, int64_t index) {
  const int64_t base = total / parts;
  const int64_t longer = total % parts;
  const int64_t begin = index * base + (index < longer ? index : longer);
  return {begin, begin + base + (index < longer ? 1 : 0)};
}

/// Block `index` of `total` items cut into blocks of `block`; the last may be shorter.
constexpr Range block_part(int64_t total, int64_t block, int64_t index) {
  const int64_t begin = index * block;
  return {begin, begin + block < total ? begin + block : total};
}

}  // namespace tilecast
