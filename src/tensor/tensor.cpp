// Making tensors and reaching their memory.
#include <tilecast/tensor.h>

#include "base/check.h"
#include "base/device_memory.h"
#include "tensor/storage.h"
#include "tensor/values.h"

namespace tilecast {

const void* Tensor::data_ptr() const {
  return storage_of(*this).data() + layout_.offset * size_of(dtype_);
}

void* Tensor::mutable_data_ptr() const {
  check(storage_of(*this).writable(), "the tensor is read-only");
  storage_->expect_on_cpu();
  storage_->expose();
  return address_in_storage(*this);
}

void* Tensor::device_ptr() const {
  check(device() != Device::cpu, "the tensor is on the CPU");
  storage_->expose();
  return address_in_storage(*this);
}

Device Tensor::device() const { return storage_ ? storage_->device() : Device::cpu; }

bool Tensor::is_deferred() const { return storage_of(*this).deferral() != nullptr; }

Scalar Tensor::item() const {
  check(numel() == 1, "a tensor of shape {} is not one number", shape());
  if (is_floating(dtype_)) return to_doubles(*this)[0];
  const int64_t value = to_integers(*this)[0];
  if (dtype_ == DType::boolean) return value != 0;
  return dtype_ == DType::uint64 ? Scalar(static_cast<std::uint64_t>(value)) : Scalar(value);
}

void Tensor::check_dtype(DType wanted) const {
  check(wanted == dtype_, "the tensor holds {}, but {} was asked for", dtype_, wanted);
}

Tensor empty(const Dims& shape, DType dtype, Device device) {
  const Layout layout = Layout::dense(shape);
  return {Storage::fresh(layout.numel() * size_of(dtype), device), dtype, layout};
}

Layout dense_layout_of(std::size_t size, const Dims& shape) {
  const Layout layout = Layout::dense(shape);
  check(std::cmp_equal(layout.numel(), size), "shape {} has {} elements, but {} were given", shape,
        layout.numel(), size);
  return layout;
}

Tensor from_blob(const Blob& blob) {
  const std::int64_t size = size_of(blob.dtype);
  check(blob.strides.size() == blob.shape.size(), "shape {} and strides {} differ in length",
        blob.shape, blob.strides);
  check(Layout::dense(blob.shape).numel() == 0 ||
            (blob.data != nullptr && reinterpret_cast<std::uintptr_t>(blob.data) % size == 0),
        "{} data must start at a non-null multiple of {} bytes", blob.dtype, size);
  Layout layout{blob.shape, blob.strides};
  const auto [low, high] = layout.extent();
  layout.offset = -low;
  auto* start = static_cast<std::byte*>(const_cast<void*>(blob.data)) + low * size;
  const Block block(blob.owner, start);
  const int64_t bytes = (high - low) * size;
  auto storage =
      blob.device == Device::cpu
          ? std::make_shared<Storage>(block, bytes, blob.writable)
          : std::make_shared<Storage>(std::make_shared<DeviceMemory>(block), bytes, blob.writable);
  storage->set_borrowed();
  if (!blob.frozen) storage->expose();
  return {std::move(storage), blob.dtype, layout};
}

}  // namespace tilecast
