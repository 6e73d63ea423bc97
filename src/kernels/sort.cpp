// Sorting, and selecting the first few in sorted order. Every dtype is mapped to unsigned keys in
// the same order, so one algorithm serves them all.
#include "kernels/sort.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>
#include <utility>

#include "base/visit_dtype.h"
#include "layout/axes.h"

namespace tilecast {
namespace {

// Keys are made this many at a time, in a loop that vectorises.
constexpr int64_t kChunk = 256;

template <class Key>
struct Entry {
  Key key;
  Key position;

  friend bool operator<(const Entry& a, const Entry& b) {
    if constexpr (sizeof(Key) == 4) {
      return (std::uint64_t{a.key} << 32 | a.position) < (std::uint64_t{b.key} << 32 | b.position);
    }
    return a.key != b.key ? a.key < b.key : a.position < b.position;
  }
};

template <class T>
auto key_of(T x) {
  using Key = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  constexpr Key kSign = Key{1} << (8 * sizeof(T) - 1);
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = std::bit_cast<Key>(x + 0);  // The sum makes -0 into 0.
    const Key negative = Key{0} - (bits >> (8 * sizeof(T) - 1));
    return (bits ^ (negative | kSign)) | (x != x ? ~Key{0} : 0);
  } else {
    return static_cast<Key>(x) ^ (std::is_signed_v<T> ? kSign : 0);
  }
}

template <class Key, class T>
void make_keys(Key* keys, const std::byte* line, Range part, int64_t stride, Key flip) {
  const T* in = reinterpret_cast<const T*>(line) + part.begin * stride;
  for (int64_t i = 0; i < part.size(); ++i) {
    keys[i] = static_cast<Key>(key_of(static_cast<Compute<T>>(in[i * stride]))) ^ flip;
  }
}

/// From the lowest digit up, leaving out those that all keys share. Returns the sorted array.
template <int kBits, class Key>
Entry<Key>* radix_sort(Entry<Key>* entries, Entry<Key>* spare, int64_t size) {
  constexpr int kDigits = ceil_div(8 * sizeof(Key), kBits);
  const auto digit = [](Key key, int place) { return key >> (place * kBits) & ((1 << kBits) - 1); };
  std::array<std::array<Key, 1 << kBits>, kDigits> counts{};
  for (int64_t i = 0; i < size; ++i) {
    const Key key = entries[i].key;
    for (int place = 0; place < kDigits; ++place) ++counts[place][digit(key, place)];
  }
  for (int place = 0; place < kDigits; ++place) {
    auto& next = counts[place];
    if (std::cmp_equal(next[digit(entries[0].key, place)], size)) continue;
    std::exclusive_scan(next.begin(), next.end(), next.begin(), Key{0});
    for (int64_t i = 0; i < size; ++i) {
      const Entry<Key> entry = entries[i];
      spare[next[digit(entry.key, place)]++] = entry;
    }
    std::swap(entries, spare);
  }
  return entries;
}

template <class Key>
struct Sorter {
  void (*keys_of)(Key*, const std::byte*, Range, int64_t, Key);
  int64_t size, stride, wanted;
  Key flip;

  /// Candidates are thinned out to `wanted` whenever there are this many.
  int64_t capacity() const { return 2 * wanted + 16; }
  /// Selecting costs comparisons for each candidate, so it pays only if most elements are none.
  bool selects() const { return wanted * 32 <= size; }
  int64_t scratch_bytes() const { return (selects() ? capacity() : 2 * size) * sizeof(Entry<Key>); }

  const Entry<Key>* sort(const std::byte* line, Entry<Key>* entries) const {
    std::array<Key, kChunk> keys;
    for (int64_t at = 0; at < size; at += kChunk) {
      const Range part{at, std::min(size, at + kChunk)};
      keys_of(keys.data(), line, part, stride, flip);
      for (int64_t i = 0; i < part.size(); ++i) entries[at + i] = {keys[i], Key(at + i)};
    }
    // Wider digits save a pass once the line outweighs their counters.
    if (size >= 4096 && sizeof(Key) == 4) return radix_sort<11>(entries, entries + size, size);
    if (size >= 48) return radix_sort<8>(entries, entries + size, size);
    std::sort(entries, entries + size);
    return entries;
  }

  const Entry<Key>* select(const std::byte* line, Entry<Key>* entries) const {
    std::array<Key, kChunk> keys;
    Key bound = std::numeric_limits<Key>::max();
    int64_t held = 0;
    for (int64_t at = 0; at < size; at += kChunk) {
      const Range part{at, std::min(size, at + kChunk)};
      keys_of(keys.data(), line, part, stride, flip);
      int candidates = held < wanted ? 1 : 0;
      for (int64_t i = 0; i < part.size(); ++i) candidates |= keys[i] < bound ? 1 : 0;
      for (int64_t i = 0; candidates != 0 && i < part.size(); ++i) {
        if (keys[i] >= bound && held >= wanted) continue;
        entries[held++] = {keys[i], Key(at + i)};
        if (held < capacity()) continue;
        std::nth_element(entries, entries + wanted - 1, entries + held);
        bound = entries[wanted - 1].key;
        held = wanted;
      }
    }
    std::sort(entries, entries + held);
    return entries;
  }
};

template <class Key>
Kernel keyed_kernel(DType dtype, const Layout& out, const Layout& in, bool descending) {
  const Sorter<Key> sorter{visit_dtype(dtype, []<class T>() { return &make_keys<Key, T>; }),
                           in.shape.back(), in.strides.back(), out.shape.back(),
                           descending ? ~Key{0} : 0};
  const int last = in.rank() - 1;
  const MergedAxes lines(std::array{in.selected(last, 0), out.selected(last, 0)});
  // An element takes as long as streaming this many bytes does.
  const int64_t tasks = task_count(lines.numel(), sorter.size * (sorter.selects() ? 16 : 128));
  return {"sort", tasks, sorter.scratch_bytes(), in.numel(),
          [=, step = out.strides.back()](const Task& task) {
            const Range part = even_part(lines.numel(), tasks, task.index);
            auto* scratch = reinterpret_cast<Entry<Key>*>(task.scratch);
            for (int64_t line = part.begin; line < part.end; ++line) {
              std::array<int64_t, 2> offsets{};
              lines.locate(line, offsets.data());
              const std::byte* x = task.data[1] + offsets[0] * size_of(dtype);
              const auto* sorted =
                  sorter.selects() ? sorter.select(x, scratch) : sorter.sort(x, scratch);
              int64_t* y = task.operand<int64_t>(0) + offsets[1];
              for (int64_t i = 0; i < sorter.wanted; ++i) y[i * step] = sorted[i].position;
            }
          }};
}

}  // namespace

Kernel sort_kernel(DType dtype, const Layout& out, const Layout& in, bool descending) {
  const bool narrow =
      size_of(compute_dtype(dtype)) == 4 && std::in_range<std::uint32_t>(in.shape.back());
  return narrow ? keyed_kernel<std::uint32_t>(dtype, out, in, descending)
                : keyed_kernel<std::uint64_t>(dtype, out, in, descending);
}

}  // namespace tilecast
