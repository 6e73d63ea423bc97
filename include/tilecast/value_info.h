// How a model describes its inputs and outputs.
#pragma once

#include <tilecast/dtype.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tilecast {

struct Axis {
  std::int64_t size = -1;  ///< -1 if it is dynamic.
  std::string name;        ///< The model's name for a dynamic axis, if it has one.
};

struct ValueInfo {
  std::string name;
  DType dtype = DType::float32;
  std::optional<std::vector<Axis>> shape;  ///< Missing if even the rank is dynamic.
};

/// As in "[batch, 3, ?, ?]".
std::string to_string(const std::optional<std::vector<Axis>>& shape);

}  // namespace tilecast
