// Lists in messages.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/check.h"

namespace tilecast {

/// Prints `project(item)` for each item, with `separator` between them.
template <class Range, class Project = std::identity>
std::string join(const Range& items, Project project = {}, std::string_view separator = ", ") {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += fmt::format("{}{}", before, std::invoke(project, item));
    before = separator;
  }
  return text;
}

inline std::string in_quotes(std::string_view name) { return fmt::format("\"{}\"", name); }

}  // namespace tilecast
