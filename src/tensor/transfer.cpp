// Moving elements between the host and the device.
#include "tensor/transfer.h"

#include "base/accelerator.h"
#include "base/long_work.h"
#include "base/trace.h"
#include "tensor/storage.h"

namespace tilecast {

void transfer(const Tensor& to, const Tensor& from) {
  const int64_t bytes = from.numel() * size_of(from.dtype());
  if (bytes == 0) return;
  from.storage()->realize();
  from.storage()->await(false);
  to.storage()->await(true);
  const bool uploads = from.device() == Device::cpu;
  const bool downloads = to.device() == Device::cpu;
  const DeviceStream& stream = *current_device_stream();
  const auto copy = [&] { stream.copy(address_in_storage(to), address_in_storage(from), bytes); };
  const LongWork moving;
  if (tracing()) [[unlikely]] {
    const std::string_view name = uploads ? "upload" : downloads ? "download" : "copy";
    return run_traced({.name = name,
                       .algorithm = "direct",
                       .operation = "transfer",
                       .shapes = {&from.shape(), 1},
                       .compute = from.dtype(),
                       .bytes = uploads || downloads ? bytes : 2 * bytes,
                       .output_bytes = bytes,
                       .device = Device::cuda},
                      stream, copy);
  }
  copy();
  // Borrowed memory may be page-locked, and is then read only when the copy runs.
  if (downloads || (uploads && from.storage()->borrowed())) stream.synchronize();
}

Tensor mirrored(const Tensor& x, Device device) {
  if (x.device() == device) return x;
  const auto [low, high] = x.layout().extent();
  const Tensor whole = empty({high - low}, x.dtype(), device);
  transfer(whole, x.with_layout({{high - low}, {1}, low}));
  return whole.with_layout({x.shape(), x.strides(), x.storage_offset() - low});
}

}  // namespace tilecast
