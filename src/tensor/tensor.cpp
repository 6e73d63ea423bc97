// Making tensors and reaching their memory.
#include <tilecast/tensor.h>

#include "base/check.h"
#include "tensor/storage.h"

namespace tilecast {

const void* Tensor::data_ptr() const {
  check(defined(), "the tensor is undefined");
  return storage_->data() + layout_.offset * size_of(dtype_);
}

void* Tensor::mutable_data_ptr() const {
  const void* data = data_ptr();
  check(storage_->writable(), "the tensor is read-only");
  return const_cast<void*>(data);
}

void Tensor::check_dtype(DType wanted) const {
  check(wanted == dtype_, "the tensor holds {}, but {} was asked for", dtype_, wanted);
}

Tensor empty(const Dims& shape, DType dtype) { return empty_in(shape, dtype, allocate); }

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
  return {std::make_shared<Storage>(Block(blob.owner, start), (high - low) * size, blob.writable),
          blob.dtype, layout};
}

}  // namespace tilecast
