// The lock around the library's caches and pools.
#include "base/shared_lock.h"

#include <pthread.h>

#include <memory>

namespace tilecast {
namespace {

std::recursive_mutex mutex;
int forks = 0;

void start_child() {
  // Its thread has a new id and may not unlock what the parent's locked.
  std::construct_at(&mutex);
  ++forks;
}

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): the handlers run later.
[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, start_child);

}  // namespace

std::unique_lock<std::recursive_mutex> lock_shared_state() { return std::unique_lock(mutex); }

int fork_generation() { return forks; }

}  // namespace tilecast
