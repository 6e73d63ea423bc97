// The memory that tensors share.
#pragma once

#include <tilecast/tensor.h>

#include <utility>

#include "base/memory.h"

namespace tilecast {

class Storage {
 public:
  Storage(Block block, std::int64_t bytes, bool writable = true)
      : block_(std::move(block)), bytes_(bytes), writable_(writable) {}

  std::byte* data() const { return block_.get(); }
  std::int64_t bytes() const { return bytes_; }
  bool writable() const { return writable_; }

 private:
  Block block_;
  std::int64_t bytes_;
  bool writable_;
};

/// A contiguous tensor in the block that `allocate(bytes)` gives.
Tensor empty_in(const Dims& shape, DType dtype, const auto& allocate) {
  const Layout layout = Layout::dense(shape);
  const std::int64_t bytes = layout.numel() * size_of(dtype);
  return {std::make_shared<Storage>(allocate(bytes), bytes), dtype, layout};
}

/// The bytes of a contiguous tensor.
inline std::span<std::byte> bytes_of(const Tensor& tensor) {
  return {tensor.storage()->data() + tensor.layout().offset * size_of(tensor.dtype()),
          static_cast<std::size_t>(tensor.numel() * size_of(tensor.dtype()))};
}

}  // namespace tilecast
