// Text in aligned columns.
#include "profiler/columns.h"

#include <algorithm>

#include "base/check.h"

namespace tilecast {

Columns::Columns(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    right_.push_back(heading.starts_with('>'));
    if (right_.back()) heading.erase(0, 1);
  }
  add(std::move(headings));
}

std::string Columns::text() const {
  std::vector<std::string> lines(rows_.size());
  for (std::size_t column = 0; column < right_.size(); ++column) {
    std::size_t width = 0;
    for (std::size_t i = 1; i < rows_.size(); ++i) width = std::max(width, rows_[i][column].size());
    if (width == 0) continue;
    width = std::max(width, rows_[0][column].size());
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      const std::string& cell = rows_[i][column];
      const std::string padding(width - cell.size(), ' ');
      lines[i] +=
          fmt::format("  {}{}", right_[column] ? padding : cell, right_[column] ? cell : padding);
    }
  }
  std::string text;
  for (const std::string& line : lines) {
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

}  // namespace tilecast
