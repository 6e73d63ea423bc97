// Where tensors lie and models run.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tilecast {

/// `cuda` is the first GPU that CUDA_VISIBLE_DEVICES leaves.
enum class Device : std::uint8_t { cpu, cuda };

inline std::string to_string(Device device) { return device == Device::cpu ? "cpu" : "cuda"; }
/// Throws unless `name` is "cpu", "cuda" or "cuda:0".
Device device_named(std::string_view name);

/// Whether this build and this machine can use it. Using one that they cannot gives the reason.
bool is_available(Device device);

}  // namespace tilecast
