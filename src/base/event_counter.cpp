// Event counters through perf_event_open.
#include "base/event_counter.h"

#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace tilecast {

EventCounter::EventCounter(Event event) {
  perf_event_attr wanted{.size = sizeof(perf_event_attr)};
  if (event == Event::cache_misses) {
    wanted.type = PERF_TYPE_HARDWARE;
    wanted.config = PERF_COUNT_HW_CACHE_MISSES;
  } else {
    wanted.type = PERF_TYPE_SOFTWARE;
    wanted.config = PERF_COUNT_SW_PAGE_FAULTS;
  }
  // Counting the kernel's share would need privileges.
  wanted.exclude_kernel = wanted.exclude_hv = 1;
  constexpr int kThisThread = 0;
  constexpr int kAnyCpu = -1;
  constexpr int kNoGroup = -1;
  descriptor_ = static_cast<int>(
      syscall(SYS_perf_event_open, &wanted, kThisThread, kAnyCpu, kNoGroup, PERF_FLAG_FD_CLOEXEC));
}

EventCounter::~EventCounter() {
  if (available()) close(descriptor_);
}

std::int64_t EventCounter::read() const {
  std::int64_t events = 0;
  return available() && ::read(descriptor_, &events, sizeof events) == sizeof events ? events : 0;
}

}  // namespace tilecast
