// The one exception type that the library throws.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace tilecast {

enum class ErrorKind : std::uint8_t {
  value,        ///< A malformed file, or a wrong name, dtype, shape or value.
  index,        ///< An index or an axis out of range.
  unsupported,  ///< Valid input that tilecast cannot run.
  io,           ///< The operating system refused; see Error::system_code().
  memory,       ///< An allocation failed, or would pass a model's `memory_limit`.
  timeout,      ///< A run was stopped at its timeout.
  cancelled,    ///< A run was stopped on request.
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message, int system_code = 0)
      : std::runtime_error(message), kind_(kind), system_code_(system_code) {}

  ErrorKind kind() const { return kind_; }
  /// The errno value behind an `io` error.
  int system_code() const { return system_code_; }

  /// The same error, with `context` and a colon in front of its message.
  Error within(const std::string& context) const {
    return {kind_, context + ": " + what(), system_code_};
  }

 private:
  ErrorKind kind_;
  int system_code_;
};

}  // namespace tilecast
