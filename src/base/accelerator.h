// What the library asks of a GPU's driver: streams, events, memory and replays.
#pragma once

#include <tilecast/caches.h>

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "base/function_ref.h"
#include "base/integers.h"

namespace tilecast {

class DeviceEvent {
 public:
  virtual ~DeviceEvent() = default;
  virtual bool query() const = 0;
  virtual void synchronize() const = 0;
  /// Both have happened.
  virtual double ms_until(const DeviceEvent& end) const = 0;
};

/// Its work runs in the order in which it was queued. Any thread may call it.
class DeviceStream {
 public:
  virtual ~DeviceStream() = default;
  /// As DLPack numbers streams.
  virtual std::intptr_t handle() const = 0;
  virtual bool query() const = 0;
  virtual void synchronize() const = 0;
  virtual std::shared_ptr<DeviceEvent> record() const = 0;
  virtual void wait(const DeviceEvent& event) const = 0;
  /// Holds back the stream with that handle until this one has done what is queued now.
  virtual void precede(std::intptr_t other) const = 0;

  /// The memory may be used by what is queued from now on, and up to its release.
  virtual std::byte* allocate(int64_t bytes) const = 0;
  virtual void release(std::byte* memory) const = 0;
  /// Either side may be the host's. Pageable memory of the host has been read when it returns.
  virtual void copy(void* to, const void* from, int64_t bytes) const = 0;
  /// The milliseconds that the device spends on what `launch` queues here. It waits for that.
  virtual double time(FunctionRef<void()> launch) const = 0;
};

using StreamHandle = std::shared_ptr<const DeviceStream>;

class Accelerator {
 public:
  using Launches = void(const DeviceStream& stream);

  virtual ~Accelerator() = default;
  virtual std::string name() const = 0;
  /// The one that other libraries use by default too, so that their work and ours keep its order.
  virtual const StreamHandle& default_stream() const = 0;
  virtual StreamHandle new_stream() const = 0;
  virtual void synchronize() const = 0;
  /// Runs nothing, and gives a function that queues all that `launches` queued, in one step. It
  /// is empty if another library got in the way, by waiting for the whole device meanwhile.
  virtual std::function<Launches> capture(FunctionRef<Launches> launches) const = 0;

  virtual MemoryStats memory_stats() const = 0;
  virtual void reset_peak_memory() const = 0;
  virtual void empty_cache() const = 0;
};

/// Starts it if need be, or throws an error that says why there is none. src/cuda defines this.
const Accelerator& accelerator();
/// Null until it has been started.
inline std::atomic<const Accelerator*> started_accelerator = nullptr;

/// The stream that takes this thread's calls on the device.
const StreamHandle& current_device_stream();

/// What a kernel leaves in the device's memory where the CPU's would throw.
struct Fault {
  enum Kind : int { none, bad_index, division_by_zero };  // NOLINT(performance-enum-size)
  Kind kind = none;
  int axis = 0;
  int64_t index = 0;
  int64_t size = 0;
};

struct DeviceLaunch {
  const DeviceStream& stream;
  std::byte* fault;  ///< Holds a Fault, for a kernel that may leave one.
};

}  // namespace tilecast
