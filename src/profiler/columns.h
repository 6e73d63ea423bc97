// Text in aligned columns.
#pragma once

#include <string>
#include <vector>

namespace tilecast {

class Columns {
 public:
  /// A heading that starts with '>' aligns its column to the right.
  explicit Columns(std::vector<std::string> headings);

  void add(std::vector<std::string> cells) { rows_.push_back(std::move(cells)); }
  /// Indented, and without the columns that are empty in every row.
  std::string text() const;

 private:
  std::vector<bool> right_;
  std::vector<std::vector<std::string>> rows_;  // The headings first.
};

}  // namespace tilecast
