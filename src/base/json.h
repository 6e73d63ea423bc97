// JSON output.
#pragma once

#include <tilecast/dims.h>

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace tilecast {

using Json = nlohmann::ordered_json;

inline Json to_json(const Dims& dims) { return std::vector(dims.begin(), dims.end()); }

/// Names come from the model's file, and need not be valid UTF-8.
inline std::string to_text(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tilecast
