// Devices by name.
#include <tilecast/device.h>
#include <tilecast/stream.h>

#include "base/accelerator.h"
#include "base/check.h"

namespace tilecast {

Device device_named(std::string_view name) {
  check_supported(name == "cpu" || name == "cuda" || name == "cuda:0",
                  R"(device "{}" is not supported; "cpu" and "cuda" are{})", name,
                  name.starts_with("cuda:") ? ", and CUDA_VISIBLE_DEVICES picks the GPU" : "");
  return name == "cpu" ? Device::cpu : Device::cuda;
}

bool is_available(Device device) {
  try {
    if (device != Device::cpu) accelerator();
    return true;
  } catch (const Error&) {
    return false;
  }
}

const StreamHandle& current_device_stream() {
  const std::optional<Stream>& current = current_stream();
  return current && current->device() != Device::cpu ? current->on_device()
                                                     : accelerator().default_stream();
}

}  // namespace tilecast
