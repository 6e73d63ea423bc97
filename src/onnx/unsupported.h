// What tilecast lacks, with the places in a model that need it.
#pragma once

#include <algorithm>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/check.h"

namespace tilecast::onnx {

class Unsupported {
 public:
  void add(const std::string& what, const std::string& place) {
    const auto [found, added] = numbers_.try_emplace(what, entries_.size());
    if (added) entries_.push_back({what, place});
    ++entries_[found->second].places;
  }

  bool empty() const { return entries_.empty(); }

  std::vector<std::string> lines() const {
    std::vector<std::string> lines;
    for (const auto& [what, first, places] : entries_) {
      const std::string others = places > 1 ? fmt::format(" and {} more", places - 1) : "";
      lines.push_back(first.empty() ? what : fmt::format("{} ({}{})", what, first, others));
    }
    return lines;
  }

 private:
  struct Entry {
    std::string what;
    std::string first_place;
    int places = 0;
  };

  std::vector<Entry> entries_;
  std::unordered_map<std::string, std::size_t> numbers_;
};

}  // namespace tilecast::onnx
