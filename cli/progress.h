// One line of progress on a terminal.
#pragma once

#include <string>
#include <string_view>

#include "commands.h"

namespace tilecast::cli {

/// Draws on the standard error, if that is a terminal, and leaves no trace there.
class Progress {
 public:
  explicit Progress(std::string_view label);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  /// `done` goes from 0 to 1.
  void update(double done);

 private:
  std::string label_;
  bool visible_;
  int shown_ = -1;
};

/// `load`, saying so meanwhile.
Model load_with_progress(const std::string& path, const LoadOptions& options);

}  // namespace tilecast::cli
