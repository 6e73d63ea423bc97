// Stopping long work between two of its tasks: at a deadline, on request, or for a signal.
#pragma once

#include <chrono>
#include <optional>
#include <stop_token>
#include <utility>

namespace tilecast {

/// While it lives, `Watch::check` throws on its thread once there is a reason to stop. Watches may
/// nest, and then all of them count.
class Watch {
 public:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  /// A host, such as Python, that handles signals only when it is asked to.
  struct Hooks {
    bool (*hears_signals)();   ///< Whether this thread is the one that handles them.
    bool (*handle_signals)();  ///< Runs the handlers, and says whether one ended the work.
  };
  /// Set once, before any model exists.
  static inline Hooks hooks{};

  /// Watches for signals alone.
  Watch();
  /// The timeout counts from `start`. Throws if there is a reason to stop already.
  Watch(std::optional<Seconds> timeout, std::stop_token stop,
        Clock::time_point start = Clock::now());
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() { current_ = outer_; }

  static Watch* current() { return current_; }
  /// Takes a few nanoseconds, and does nothing for a null `watch`. The shared lock must be free.
  static void check(Watch* watch = current_) {
    for (; watch != nullptr; watch = watch->outer_) watch->look();
  }
  /// How long this thread may sleep between checks.
  static Seconds patience();
  /// Whether this thread runs a signal's handler, in the middle of other work.
  static bool in_handler() { return in_handler_; }

  /// A scope that is never stopped.
  class Pause {
   public:
    Pause() : paused_(std::exchange(current_, nullptr)) {}
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause() { current_ = paused_; }

   private:
    Watch* paused_;
  };

 private:
  static constexpr Seconds kNever = Seconds::max();

  void enter();
  void look();
  void throw_if_over(Seconds now) const;

  static inline thread_local Watch* current_ = nullptr;
  static inline thread_local bool in_handler_ = false;
  Watch* outer_ = current_;
  std::stop_token stop_;
  Seconds timeout_{};
  Seconds deadline_ = kNever;  // Like the next, since the clock's epoch.
  Seconds next_poll_ = kNever;
};

/// Throws unless `timeout` is absent, or a number from 0 up.
void check_timeout(std::optional<Watch::Seconds> timeout);

}  // namespace tilecast
