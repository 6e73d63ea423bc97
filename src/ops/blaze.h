// Blaze: the bounded cache of whatever was prepared for a shape.
#pragma once

#include <tilecast/caches.h>
#include <tilecast/tensor.h>

#include <cstdint>
#include <list>
#include <memory>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/shared_lock.h"
#include "base/trace.h"

namespace tilecast {

/// Adds a tensor's shape and strides to a key.
void append_layout(std::vector<std::int64_t>& key, const Tensor& tensor);
/// Adds its elements.
void append_values(std::vector<std::int64_t>& key, const Tensor& tensor);

/// Keeps the entries that were used last. Any thread may call it. A key must hold all that making
/// the entry read.
template <class Value>
class BlazeCache {
 public:
  using Key = std::span<const std::int64_t>;

  explicit BlazeCache(std::size_t capacity) : capacity_(capacity) {}

  /// The entry for `key`, which `make()` gives if there is none. It runs outside the lock.
  std::shared_ptr<const Value> get(Key key, const auto& make) {
    if (auto found = find(key)) return found;
    auto value = std::make_shared<const Value>(make());
    std::list<Entry> evicted;
    const auto lock = lock_shared_state();
    if (index_.contains(bytes_of(key))) return value;
    entries_.push_front({{key.begin(), key.end()}, value});
    index_[bytes_of(entries_.front().key)] = entries_.begin();
    evict(evicted);
    return value;
  }

  /// A capacity of 0 keeps nothing.
  void set_capacity(std::size_t capacity) {
    std::list<Entry> evicted;
    const auto lock = lock_shared_state();
    capacity_ = capacity;
    evict(evicted);
  }

  CacheInfo info() const {
    const auto lock = lock_shared_state();
    return {hits_, misses_, std::ssize(entries_), static_cast<std::int64_t>(capacity_)};
  }

 private:
  struct Entry {
    std::vector<std::int64_t> key;
    std::shared_ptr<const Value> value;
  };

  static std::string_view bytes_of(Key key) {
    return {reinterpret_cast<const char*>(key.data()), key.size_bytes()};
  }

  /// Moves out what is over the capacity, so that it is destroyed outside the lock.
  void evict(std::list<Entry>& evicted) {
    while (entries_.size() > capacity_) {
      index_.erase(bytes_of(entries_.back().key));
      evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
    }
  }

  std::shared_ptr<const Value> find(Key key) {
    const auto lock = lock_shared_state();
    const auto found = index_.find(bytes_of(key));
    if (tracing()) trace_cache_lookup(found != index_.end());
    ++(found == index_.end() ? misses_ : hits_);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  std::size_t capacity_;
  std::int64_t hits_ = 0;
  std::int64_t misses_ = 0;
  std::list<Entry> entries_;  // The last used first.
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> index_;
};

}  // namespace tilecast
