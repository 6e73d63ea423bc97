// A block of the device's memory, and the streams that may still be using it.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "base/accelerator.h"
#include "base/memory.h"

namespace tilecast {

/// Any thread may call it.
class DeviceMemory {
 public:
  /// From the pool, for the current stream.
  explicit DeviceMemory(int64_t bytes);
  /// Someone else's, ready for the current stream. It is let go of once our work on it is done.
  explicit DeviceMemory(Block borrowed);
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory();

  std::byte* address() const { return address_; }
  /// Makes the current stream wait for the others that write to it, or with `writes` that use it.
  void use(bool writes);
  /// Readies it for another library's stream, by its DLPack number, or for unknown ones.
  void hand_over(std::optional<std::intptr_t> stream);

 private:
  void join(const StreamHandle& stream, bool writes);

  std::vector<StreamHandle> users_;  // The last writer first.
  Block borrowed_;
  std::byte* address_;
  bool has_foreign_user_ = false;
  std::mutex mutex_;
};

/// The place where kernels leave a Fault.
class FaultRecord {
 public:
  FaultRecord();

  std::byte* address() const { return memory_.address(); }
  /// Waits for the current stream.
  Fault read();

 private:
  DeviceMemory memory_{sizeof(Fault)};
};

}  // namespace tilecast
