// Devices: their names, moving tensors between them, and DLPack's hand-over of streams.
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include "base/check.h"
#include "base/device_memory.h"
#include "bindings.h"
#include "tensor/storage.h"

namespace tilecast::python {

using namespace nb::literals;

Device to_device(nb::handle object) { return device_named(nb::str(object).c_str()); }

bool names_a_device(nb::handle object) {
  if (!nb::isinstance<nb::str>(object)) return nb::hasattr(object, "index");
  const auto name = nb::cast<std::string>(object);
  return name == "cpu" || name.starts_with("cuda");
}

int dlpack_code(Device device) {
  return device == Device::cpu ? nb::device::cpu::value : nb::device::cuda::value;
}

void hand_over(const Tensor& x, nb::handle stream) {
  // DLPack numbers the legacy default stream 1, and asks for no ordering with -1.
  const int64_t number = stream.is_none() ? 1 : to_integer(stream);
  if (number == 0 || number < -1) throw nb::buffer_error("that is no number of a CUDA stream");
  x.storage()->device_memory()->hand_over(number != -1 ? std::optional(number) : std::nullopt);
}

nb::object capsule_on_gpu(nb::handle array) {
  if (!nb::hasattr(array, "__dlpack_device__")) return {};
  const nb::object place = array.attr("__dlpack_device__")();
  if (to_integer(place[0]) != nb::device::cuda::value) return {};
  check_supported(to_integer(place[1]) == 0, "the array is on GPU {}, but tilecast uses GPU 0",
                  to_integer(place[1]));
  return array.attr("__dlpack__")("stream"_a = current_device_stream()->handle(),
                                  "max_version"_a = nb::make_tuple(1, 0));
}

void bind_devices(nb::module_& module) {
  const auto mover = [](Device device) {
    return [device](nb::handle self) {
      const Tensor x = to_tensor(self);
      return x.device() == device ? nb::borrow(self) : wrap(x.to(device));
    };
  };
  def(module, "cpu", As::method, mover(Device::cpu), "The tensor itself, or a copy on the CPU.");
  def(module, "cuda", As::method, mover(Device::cuda), "The tensor itself, or a copy on the GPU.");
  def(module, "__dlpack_device__", As::method,
      [](const Tensor& x) { return nb::make_tuple(dlpack_code(x.device()), 0); });
  module.def("is_available", is_available, "device"_a,
             "Whether this build and this machine can use the device.");
}

}  // namespace tilecast::python
