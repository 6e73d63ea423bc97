// Telling AddressSanitizer which bytes of a block are in use. Other builds do nothing.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define TC_ADDRESS_SANITIZER
#endif
#endif

#if defined(TC_ADDRESS_SANITIZER) || defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>

namespace tilecast {
inline constexpr bool kAddressSanitizer = true;
inline void poison(std::byte* data, std::int64_t bytes) {
  __asan_poison_memory_region(data, bytes);
}
inline void unpoison(std::byte* data, std::int64_t bytes) {
  __asan_unpoison_memory_region(data, bytes);
}
#else
namespace tilecast {
inline constexpr bool kAddressSanitizer = false;
inline void poison(std::byte* /*data*/, std::int64_t /*bytes*/) {}
inline void unpoison(std::byte* /*data*/, std::int64_t /*bytes*/) {}
#endif

/// What is left unused after each value in an arena, so that an overrun meets poison.
inline constexpr std::int64_t kRedZone = kAddressSanitizer ? 64 : 0;

}  // namespace tilecast
