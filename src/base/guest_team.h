// Another library's threads in place of the pool's.
#pragma once

#include <utility>

#include "base/threads.h"

namespace tilecast {

/// While it lives, the parallel work of the thread that made it runs on other threads than the
/// pool's, unless it wants more than `size`. Two pools that spin would take each other's cores.
class GuestTeam {
 public:
  /// Calls `work(0, i)` on member i of the team, of which the caller is 0, and waits for all.
  /// It may leave out others than the caller. `work` does not throw.
  using Fork = void (*)(int size, TaskFunction work);

  GuestTeam(int size, Fork fork) : size(size), fork(fork), outer_(std::exchange(current_, this)) {}
  GuestTeam(const GuestTeam&) = delete;
  GuestTeam& operator=(const GuestTeam&) = delete;
  ~GuestTeam() { current_ = outer_; }

  static const GuestTeam* current() { return current_; }

  const int size;
  const Fork fork;

 private:
  static inline thread_local const GuestTeam* current_ = nullptr;
  const GuestTeam* outer_;
};

}  // namespace tilecast
