// Streams and events: eager calls that run in the background.
#pragma once

#include <tilecast/device.h>

#include <memory>
#include <optional>
#include <utility>

namespace tilecast {

class DeviceEvent;
class DeviceStream;
class Event;
class Queue;
class Work;

/// A queue of eager calls that run in order. Copies share it. Calls on different streams wait for
/// each other where they touch the same storage, and reading a result waits for it. A stream takes
/// only the calls on its own device.
class Stream {
 public:
  Stream() : Stream(Device::cpu) {}
  explicit Stream(Device device);
  /// The one that takes a GPU's calls while no other of its streams is current.
  static Stream default_of(Device device);

  Device device() const { return on_device_ ? Device::cuda : Device::cpu; }

  /// Waits for what was queued so far, and throws its first error that nothing has thrown yet.
  void synchronize() const;
  /// Whether all that was queued has run.
  bool query() const;
  /// Holds back what is queued from now on until `event` has happened.
  void wait_event(const Event& event) const;

  const std::shared_ptr<Queue>& queue() const { return queue_; }
  const std::shared_ptr<const DeviceStream>& on_device() const { return on_device_; }

 private:
  explicit Stream(std::shared_ptr<const DeviceStream> on_device)
      : on_device_(std::move(on_device)) {}

  // One of them is null.
  std::shared_ptr<Queue> queue_;
  std::shared_ptr<const DeviceStream> on_device_;
};

/// The stream that takes this thread's eager calls. Without one they run at once.
const std::optional<Stream>& current_stream();
/// Returns the one before.
std::optional<Stream> exchange_stream(std::optional<Stream> stream);

/// Makes a stream current for a scope.
class StreamGuard {
 public:
  explicit StreamGuard(Stream stream) : before_(exchange_stream(std::move(stream))) {}
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;
  ~StreamGuard() { exchange_stream(std::move(before_)); }

 private:
  std::optional<Stream> before_;
};

/// The moment at which a stream reaches a place in its queue.
class Event {
 public:
  /// Marks the end of the queue; or the present, if there is no stream.
  void record(const std::optional<Stream>& stream = current_stream());
  /// Whether it has happened. One that was never recorded has.
  bool query() const;
  /// Waits for it, and throws an error from before it as Stream::synchronize does.
  void synchronize() const;
  /// Milliseconds from this event to `end`. Waits for both.
  double elapsed_time(const Event& end) const;

 private:
  friend class Stream;
  std::shared_ptr<Work> work_;
  std::shared_ptr<DeviceEvent> on_device_;
};

/// Stream::synchronize for every stream.
void synchronize();

}  // namespace tilecast
