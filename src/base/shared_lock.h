// The lock around the library's caches and pools.
#pragma once

#include <atomic>
#include <mutex>

namespace tilecast {

/// One lock for every short critical section, so that `fork` can hold it and no child inherits a
/// cache in mid-update. Planning and kernels run outside it.
[[nodiscard]] std::unique_lock<std::recursive_mutex> lock_shared_state();

/// One more in a forked child than in its parent, whose other threads the child lacks.
int fork_generation();

/// A mutex for long work. A forked child finds it free, whoever held it in the parent.
class LongLock {
 public:
  void lock() {
    const int own = fork_generation();
    while (holder_.exchange(own) == own) holder_.wait(own);
  }
  void unlock() {
    holder_ = kFree;
    holder_.notify_all();
  }

 private:
  static constexpr int kFree = -1;
  std::atomic<int> holder_ = kFree;  // The generation of the thread that has it.
};

}  // namespace tilecast
