// Lets a host, such as Python with its interpreter lock, do other things during long work.
#pragma once

namespace tilecast {

/// A scope in which this thread computes or waits for long. Scopes may nest.
class LongWork {
 public:
  struct Hooks {
    void* (*enter)();
    void (*leave)(void* entered);  ///< Called only if `enter` gave something.
  };
  /// Set once, before any tensor exists.
  static inline Hooks hooks{};

  LongWork() : entered_(hooks.enter != nullptr ? hooks.enter() : nullptr) {}
  LongWork(const LongWork&) = delete;
  LongWork& operator=(const LongWork&) = delete;
  ~LongWork() {
    if (entered_ != nullptr) hooks.leave(entered_);
  }

 private:
  void* entered_;
};

}  // namespace tilecast
