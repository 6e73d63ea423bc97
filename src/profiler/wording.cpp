// Figures and names as reports print them.
#include "profiler/wording.h"

#include <fmt/format.h>

#include <cmath>

#include "base/text.h"

namespace tilecast {
namespace {

std::string three_digits(double value, std::string_view unit) {
  const double size = std::abs(value);
  return fmt::format("{:.{}f} {}", value, size < 10 ? 2 : size < 100 ? 1 : 0, unit);
}

}  // namespace

std::string to_string(Wall wall) {
  constexpr std::array kNames{"compute", "memory", "synchronisation", "format"};
  return kNames.at(static_cast<std::size_t>(wall));
}

std::string to_string(MemoryLevel level) {
  constexpr std::array kNames{"L1", "L2", "L3", "memory"};
  return kNames.at(static_cast<std::size_t>(level));
}

std::string percent(double share) {
  return fmt::format("{:.{}f}%", 100 * share, std::abs(share) < 0.0995 ? 1 : 0);
}

std::string duration(double ms) {
  if (std::abs(ms) < 1) return three_digits(ms * 1e3, "us");
  return std::abs(ms) < 1e3 ? three_digits(ms, "ms") : three_digits(ms / 1e3, "s");
}

std::string byte_size(std::int64_t bytes) {
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return three_digits(value, kUnits[unit]);
}

std::string escaped(std::string_view name) { return fmt::format("{:?}", name); }

std::string printable(std::string_view text) {
  const std::string quoted = escaped(text);
  return quoted.substr(1, quoted.size() - 2);
}

std::string first_of(std::span<const std::string> nodes) {
  if (nodes.empty()) return {};
  const std::string first = escaped(nodes[0]);
  return nodes.size() > 1 ? fmt::format("{} +{}", first, nodes.size() - 1) : first;
}

std::string signature(std::span<const Dims> shapes, std::size_t most) {
  if (shapes.empty()) return {};
  const auto text = [](const Dims& shape) {
    return shape.empty() ? "scalar" : join(shape, std::identity(), "x");
  };
  return fmt::format("{} -> {}", join(shapes.first(std::min(shapes.size() - 1, most)), text),
                     text(shapes.back()));
}

std::string headline(Wall wall) {
  return wall == Wall::compute ? "compute-bound" : fmt::format("at the {} wall", to_string(wall));
}

std::string kernel_label(const KernelProfile& kernel) {
  std::string label = kernel.kernel;
  if (kernel.algorithm != "direct") label += " " + kernel.algorithm;
  const std::string type = to_string(kernel.compute);
  return kernel.compute == DType::float32 || label.ends_with(type) ? label : label + " " + type;
}

std::string entry(std::string_view label, std::string_view text) {
  constexpr std::size_t kLabelWidth = 12;
  constexpr std::size_t kRoom = 100 - kLabelWidth;
  std::string lines;
  for (; !text.empty(); label = "") {
    std::size_t end = text.size() <= kRoom ? text.size() : text.rfind(' ', kRoom);
    if (end == std::string_view::npos) end = std::min(text.find(' '), text.size());
    lines += fmt::format("{:<{}}{}\n", label, kLabelWidth, text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return lines;
}

}  // namespace tilecast
