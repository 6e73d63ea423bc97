// Throwing formatted errors.
#pragma once

#include <fmt/format.h>
#include <tilecast/dims.h>
#include <tilecast/dtype.h>
#include <tilecast/error.h>

#include <string>
#include <string_view>

namespace tilecast {

/// Lets fmt print a type through its to_string().
template <class T>
struct ToStringFormatter {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", to_string(value));
  }
};

[[noreturn]] void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args args);

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<const Args&...> format,
                       const Args&... args) {
#if FMT_VERSION < 100000  // Debian 12's.
  throw_error(kind, format, fmt::make_format_args(args...));
#else
  throw_error(kind, format.get(), fmt::make_format_args(args...));
#endif
}

/// Throws a value error unless `condition` holds.
template <class... Args>
void check(bool condition, fmt::format_string<const Args&...> format, const Args&... args) {
  if (!condition) fail(ErrorKind::value, format, args...);
}

/// Throws an "unsupported" error unless `condition` holds.
template <class... Args>
void check_supported(bool condition, fmt::format_string<const Args&...> format,
                     const Args&... args) {
  if (!condition) fail(ErrorKind::unsupported, format, args...);
}

/// Throws an I/O error that says `action` failed because of errno value `code`.
[[noreturn]] void fail_system(int code, std::string_view action);

}  // namespace tilecast

template <>
struct fmt::formatter<tilecast::DType> : tilecast::ToStringFormatter<tilecast::DType> {};
template <class T>
struct fmt::formatter<tilecast::PerAxis<T>> : tilecast::ToStringFormatter<tilecast::PerAxis<T>> {};
