// Stopping long work between two of its tasks: at a deadline, on request, or for a signal.
#include "base/watch.h"

#include <algorithm>
#include <ctime>

#include "base/check.h"

namespace tilecast {
namespace {

// Asking Python for its signals may mean 5 ms of waiting for its lock.
constexpr Watch::Seconds kSignalPeriod{0.1};
constexpr Watch::Seconds kRequestPeriod{0.01};

/// The steady clock as of the kernel's last tick, which is several times cheaper to read.
Watch::Seconds coarse_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace

void check_timeout(std::optional<Watch::Seconds> timeout) {
  const double seconds = timeout ? timeout->count() : 0;
  check(seconds >= 0, "timeout is {}, but must be 0 or more seconds", seconds);
}

Watch::Watch() { enter(); }

Watch::Watch(std::optional<Seconds> timeout, std::stop_token stop, Clock::time_point start)
    : stop_(std::move(stop)) {
  check_timeout(timeout);
  if (timeout) {
    timeout_ = *timeout;
    deadline_ = start.time_since_epoch() + timeout_;
  }
  throw_if_over(Clock::now().time_since_epoch());
  enter();
}

void Watch::enter() {
  if (outer_ == nullptr && hooks.hears_signals != nullptr && hooks.hears_signals()) {
    next_poll_ = coarse_now() + kSignalPeriod;
  }
  current_ = this;
}

void Watch::throw_if_over(Seconds now) const {
  if (stop_.stop_requested()) fail(ErrorKind::cancelled, "the run was cancelled");
  if (now >= deadline_) {
    fail(ErrorKind::timeout, "the run was stopped at its timeout of {} s", timeout_.count());
  }
}

void Watch::look() {
  const Seconds now = std::min(deadline_, next_poll_) < kNever ? coarse_now() : Seconds(0);
  throw_if_over(now);
  if (now < next_poll_) return;
  const Pause handling;
  const bool was_in_handler = std::exchange(in_handler_, true);
  const bool interrupted = hooks.handle_signals();
  in_handler_ = was_in_handler;
  next_poll_ = coarse_now() + kSignalPeriod;
  if (interrupted) fail(ErrorKind::cancelled, "the run was interrupted");
}

Watch::Seconds Watch::patience() {
  const Seconds now = Clock::now().time_since_epoch();
  Seconds most = std::chrono::hours(1);
  for (const Watch* watch = current_; watch != nullptr; watch = watch->outer_) {
    most = std::min({most, watch->deadline_ - now, watch->next_poll_ - now});
    if (watch->stop_.stop_possible()) most = std::min(most, kRequestPeriod);
  }
  return std::max<Seconds>(most, std::chrono::milliseconds(1));
}

}  // namespace tilecast
