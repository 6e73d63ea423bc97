// One line of progress on a terminal.
#include "progress.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "base/check.h"
#include "profiler/wording.h"

namespace tilecast::cli {
namespace {

constexpr std::string_view kClearLine = "\r\033[K";

bool on_terminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

void draw(const std::string& line) { std::fputs((std::string(kClearLine) + line).c_str(), stderr); }

}  // namespace

Progress::Progress(std::string_view label) : label_(label), visible_(on_terminal()) {
  if (visible_) draw(label_ + " ...");
}

Progress::~Progress() {
  if (visible_) draw("");
}

void Progress::update(double done) {
  constexpr int kWidth = 25;
  const int filled = static_cast<int>(std::clamp(done, 0.0, 1.0) * kWidth);
  if (!visible_ || std::exchange(shown_, filled) == filled) return;
  draw(fmt::format("{} [{:<{}}] {}%", label_, std::string(filled, '#'), kWidth,
                   100 * filled / kWidth));
}

Model load_with_progress(const std::string& path, const LoadOptions& options) {
  const Progress progress("Loading " + escaped(std::filesystem::path(path).filename().string()));
  return load(path, options);
}

}  // namespace tilecast::cli
