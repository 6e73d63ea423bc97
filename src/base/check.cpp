// Throwing formatted errors.
#include "base/check.h"

#include <system_error>

#include "base/text.h"

namespace tilecast {

void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args args) {
  throw Error(kind, fmt::vformat(format, args));
}

void fail_system(int code, std::string_view action) {
  throw Error(ErrorKind::io, fmt::format("{}: {}", action, std::generic_category().message(code)),
              code);
}

void throw_rank_limit() {
  fail(ErrorKind::unsupported, "a tensor may have at most {} axes", kMaxRank);
}

std::string to_string(const Dims& dims) { return "[" + join(dims) + "]"; }

}  // namespace tilecast
