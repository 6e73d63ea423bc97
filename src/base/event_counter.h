// The operating system's count of one thread's events, where it offers one.
#pragma once

#include <cstdint>

namespace tilecast {

/// Counts for the thread that made it, in user space. Any thread may read it.
class EventCounter {
 public:
  enum class Event : std::uint8_t {
    cache_misses,  ///< Of the last level. Most virtual machines hide this one.
    page_faults,
  };

  explicit EventCounter(Event event);
  ~EventCounter();
  EventCounter(const EventCounter&) = delete;
  EventCounter& operator=(const EventCounter&) = delete;

  bool available() const { return descriptor_ >= 0; }
  /// 0 if it is not available.
  std::int64_t read() const;

 private:
  int descriptor_;
};

}  // namespace tilecast
