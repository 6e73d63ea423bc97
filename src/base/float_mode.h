// Scoped control of rounding and denormal handling.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tilecast {

enum class Denormals : std::uint8_t { keep, flush };

/// Rounds to nearest with traps masked until the scope ends, then restores the thread's own mode.
class FloatMode {
 public:
  explicit FloatMode(Denormals denormals) : saved_(read()) {
    const std::uint64_t wanted = kDefault | (denormals == Denormals::flush ? kFlush : 0);
    changed_ = wanted != (saved_ & ~kStatusFlags);
    if (changed_) write(wanted | (saved_ & kStatusFlags));
  }
  ~FloatMode() {
    if (changed_) write(saved_);
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr std::uint64_t kDefault = 0x1f80;
  static constexpr std::uint64_t kFlush = 0x8040;  // MXCSR's FTZ and DAZ.
  static constexpr std::uint64_t kStatusFlags = 0x3f;
  static std::uint64_t read() { return _mm_getcsr(); }
  static void write(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t kDefault = 0;
  static constexpr std::uint64_t kFlush = 1 << 24;  // FPCR's FZ.
  static constexpr std::uint64_t kStatusFlags = 0;
  static std::uint64_t read() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
#error "tilecast runs on x86-64 and AArch64"
#endif

  std::uint64_t saved_;
  bool changed_;
};

}  // namespace tilecast
