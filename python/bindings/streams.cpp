// Streams, events, and the caches of memory and plans.
#include <nanobind/stl/optional.h>
#include <tilecast/caches.h>
#include <tilecast/stream.h>

#include "bindings.h"

namespace tilecast::python {

using namespace nb::literals;

static const void* identity_of(const Stream& stream) {
  if (stream.on_device()) return stream.on_device().get();
  return stream.queue().get();
}

void bind_streams(nb::module_& module) {
  nb::class_<Stream> stream(module, "Stream", "A queue of eager calls that run in the background.");
  nb::class_<Event>(module, "Event", "The moment at which a stream reaches a place in its queue.")
      .def(
          "__init__", [](Event* self, bool /*always timed*/) { std::construct_at(self); },
          "enable_timing"_a = true)
      .def(
          "record",
          [](Event& self, const std::optional<Stream>& on) {
            self.record(on ? on : current_stream());
          },
          "stream"_a = nb::none(),
          "Marks the end of this or the current stream's queue; or the present, without either.")
      .def("query", &Event::query, "Whether it has happened.")
      .def("synchronize", &Event::synchronize, "Waits for it, and raises an error from before it.")
      .def("elapsed_time", &Event::elapsed_time, "end_event"_a,
           "Milliseconds from this event to `end_event`. Waits for both.");
  stream.def(nb::init<Device>(), "device"_a = "cpu")
      .def_prop_ro("device", &Stream::device)
      .def("synchronize", &Stream::synchronize,
           "Waits for what is queued, and raises its first error that nothing has raised yet.")
      .def("query", &Stream::query, "Whether all that was queued has run.")
      .def("wait_event", &Stream::wait_event, "event"_a,
           "Holds back what is queued from now on until `event` has happened.")
      .def("__hash__",
           [](const Stream& self) { return std::hash<const void*>()(identity_of(self)); })
      .def(
          "__eq__",
          [](const Stream& a, const Stream& b) { return identity_of(a) == identity_of(b); },
          nb::is_operator());

  module.def(
      "current_stream", [] { return current_stream(); },
      "The stream that takes this thread's eager calls, or None if they run at once.");
  module.def("default_stream", Stream::default_of, "device"_a = "cuda",
             "The stream that takes the GPU's calls while no other of its streams is current.");
  module.def("_exchange_stream", exchange_stream, "stream"_a.none());
  module.def("synchronize", synchronize, "Waits for every stream, and raises the first error.");

  module.def(
      "memory_stats",
      [](Device device) {
        const MemoryStats stats = memory_stats(device);
        nb::dict result;
        result["allocated_bytes"] = stats.allocated_bytes;
        result["peak_bytes"] = stats.peak_bytes;
        result["cached_bytes"] = stats.cached_bytes;
        return result;
      },
      "device"_a = "cpu",
      "The bytes in use, the most that were in use, and the freed bytes that the pool keeps.");
  module.def("reset_peak_memory_stats", reset_peak_memory_stats,
             "Starts `peak_bytes` again from what is in use now.");
  module.def("empty_cache", empty_cache, "Returns the pool's idle memory to the operating system.");
  module.def("set_reshape_cache", set_reshape_cache, "enabled"_a = true,
             "max_size"_a = kDefaultCachedPlans,
             "Bounds the cached plans of copies and other eager calls.");
  module.def("_cache_info", [] {
    const auto [hits, misses, size, max_size] = cache_info();
    return nb::make_tuple(hits, misses, size, max_size);
  });
}

}  // namespace tilecast::python
