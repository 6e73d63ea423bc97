// Short lists with one entry per axis, held without allocation.
#pragma once

#include <algorithm>
#include <array>
#include <cassert>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <string>

namespace tilecast {

inline constexpr int kMaxRank = 12;

/// Throws the error for a rank above kMaxRank.
[[noreturn]] void throw_rank_limit();

template <class T>
class PerAxis {
 public:
  using value_type = T;

  PerAxis() = default;
  PerAxis(std::initializer_list<T> items) : PerAxis(items.begin(), items.end()) {}
  template <std::input_iterator Iterator>
  PerAxis(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(static_cast<T>(*first));
  }
  static PerAxis filled(int size, T value) {
    PerAxis result;
    for (int i = 0; i < size; ++i) result.push_back(value);
    return result;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return items_.data(); }
  const T* data() const { return items_.data(); }
  T* begin() { return data(); }
  const T* begin() const { return data(); }
  T* end() { return data() + size_; }
  const T* end() const { return data() + size_; }
  T& operator[](std::int64_t axis) {
    assert(0 <= axis && axis < size_);
    return data()[axis];
  }
  const T& operator[](std::int64_t axis) const {
    assert(0 <= axis && axis < size_);
    return data()[axis];
  }
  T& back() { return (*this)[size_ - 1]; }
  const T& back() const { return (*this)[size_ - 1]; }
  bool contains(const T& value) const { return std::find(begin(), end(), value) != end(); }

  /// The entries from `first` up to, but without, `last`.
  PerAxis slice(std::int64_t first, std::int64_t last) const {
    return PerAxis(begin() + first, begin() + last);
  }

  void push_back(T value) {
    if (size_ == kMaxRank) throw_rank_limit();
    data()[size_++] = value;
  }
  void pop_back() { --size_; }
  void insert(std::int64_t axis, T value) {
    push_back(value);
    std::rotate(begin() + axis, end() - 1, end());
  }
  void erase(std::int64_t axis) {
    std::copy(begin() + axis + 1, end(), begin() + axis);
    --size_;
  }

  friend PerAxis operator+(PerAxis head, const PerAxis& tail) {
    for (const T& item : tail) head.push_back(item);
    return head;
  }
  friend bool operator==(const PerAxis& a, const PerAxis& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  std::array<T, kMaxRank> items_{};
  int size_ = 0;
};

/// A shape, its strides, or a list of axes.
using Dims = PerAxis<std::int64_t>;

/// As in "[1, 3, 224, 224]".
std::string to_string(const Dims& dims);

}  // namespace tilecast
