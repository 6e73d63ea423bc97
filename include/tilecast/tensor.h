// Tensor: a typed, strided view of shared storage.
#pragma once

#include <tilecast/device.h>
#include <tilecast/dtype.h>
#include <tilecast/layout.h>
#include <tilecast/scalar.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace tilecast {

class Storage;

enum class MemoryFormat : std::uint8_t {
  contiguous,     ///< Row-major.
  channels_last,  ///< Row-major, but with axis 1 innermost.
};

/// Copying a Tensor shares its elements, and constness does not protect them. Methods have
/// PyTorch's names and meanings, and an axis may count from the end.
class Tensor {
 public:
  /// No tensor; see defined().
  Tensor() = default;
  Tensor(std::shared_ptr<Storage> storage, DType dtype, const Layout& layout)
      : storage_(std::move(storage)), layout_(layout), dtype_(dtype) {}

  bool defined() const { return storage_ != nullptr; }
  DType dtype() const { return dtype_; }
  Device device() const;
  const Layout& layout() const { return layout_; }
  const Dims& shape() const { return layout_.shape; }
  /// In elements.
  const Dims& strides() const { return layout_.strides; }
  int dim() const { return layout_.rank(); }
  std::int64_t numel() const { return layout_.numel(); }
  std::int64_t size(std::int64_t axis) const;
  std::int64_t stride(std::int64_t axis) const;
  std::int64_t storage_offset() const { return layout_.offset; }
  bool is_contiguous() const { return layout_.is_contiguous(); }
  bool is_contiguous(MemoryFormat format) const;
  /// Whether it stands for a copy that has not been made yet.
  bool is_deferred() const;
  const std::shared_ptr<Storage>& storage() const { return storage_; }

  /// The address of the first element. Makes a deferred copy, and waits for queued writes. Throws
  /// unless the tensor is on the CPU.
  const void* data_ptr() const;
  /// The same, for writing. Throws if the memory is read-only. From then on the memory counts as
  /// exported, so copies of it are not deferred.
  void* mutable_data_ptr() const;
  /// The same for a tensor on the GPU, ready for work that is queued on the current stream.
  void* device_ptr() const;

  /// Throws unless T is the tensor's type.
  template <class T>
  const T* data() const {
    check_dtype(dtype_of<T>());
    return static_cast<const T*>(data_ptr());
  }
  template <class T>
  T* mutable_data() const {
    check_dtype(dtype_of<T>());
    return static_cast<T*>(mutable_data_ptr());
  }

  /// The value of the only element.
  Scalar item() const;

  // Views. They share this tensor's memory and run nothing.

  /// Any layout on the same storage, unchecked.
  Tensor with_layout(const Layout& layout) const { return {storage_, dtype_, layout}; }
  /// One size may be -1. Throws, naming the axes at fault, where strides cannot express it.
  Tensor view(const Dims& shape) const;
  Tensor permute(const Dims& axes) const;
  Tensor transpose(std::int64_t axis0, std::int64_t axis1) const;
  /// Drops every axis of size 1, or those of them that are among `axes`.
  Tensor squeeze() const;
  Tensor squeeze(const Dims& axes) const;
  Tensor squeeze(std::int64_t axis) const { return squeeze(Dims{axis}); }
  Tensor unsqueeze(std::int64_t axis) const;
  /// A size of -1 keeps the axis as it is.
  Tensor expand(const Dims& shape) const;
  Tensor broadcast_to(const Dims& shape) const { return expand(shape); }
  Tensor narrow(std::int64_t axis, std::int64_t start, std::int64_t length) const;
  Tensor select(std::int64_t axis, std::int64_t index) const;
  /// At most `chunks` pieces of equal size, but for the last.
  std::vector<Tensor> chunk(std::int64_t chunks, std::int64_t axis = 0) const;
  std::vector<Tensor> split(std::int64_t size, std::int64_t axis = 0) const;
  std::vector<Tensor> split(std::span<const std::int64_t> sizes, std::int64_t axis = 0) const;
  /// Windows of `size` along `axis`, `step` apart, on a new last axis.
  Tensor unfold(std::int64_t axis, std::int64_t size, std::int64_t step) const;
  Tensor diagonal(std::int64_t offset = 0, std::int64_t axis1 = 0, std::int64_t axis2 = 1) const;
  /// Throws if an element would lie outside the storage.
  Tensor as_strided(const Dims& shape, const Dims& strides,
                    std::optional<std::int64_t> storage_offset = {}) const;

  // Copies. The first three are deferred until something needs their memory.

  /// A view where the strides allow.
  Tensor reshape(const Dims& shape) const;
  Tensor flatten(std::int64_t first_axis = 0, std::int64_t last_axis = -1) const;
  Tensor flip(const Dims& axes) const;
  /// This tensor if it has that format, and otherwise a copy that has.
  Tensor contiguous(MemoryFormat format = MemoryFormat::contiguous) const;
  /// Keeps the order of the axes in memory, unless a format is given.
  Tensor clone(std::optional<MemoryFormat> format = {}) const;
  /// This tensor if it has that dtype.
  Tensor to(DType dtype) const;
  /// This tensor if it is on that device, and otherwise a copy with its order of axes in memory.
  Tensor to(Device device) const;
  Tensor cpu() const { return to(Device::cpu); }

  // Writes. The source is broadcast and converted, and may overlap this tensor.

  const Tensor& copy_(const Tensor& source) const;
  const Tensor& fill_(Scalar value) const;

  // Reductions over one axis. <tilecast/reductions.h> has the general forms.

  Tensor sum(std::int64_t axis, bool keepdim = false) const;
  Tensor mean(std::int64_t axis, bool keepdim = false) const;

 private:
  void check_dtype(DType wanted) const;

  std::shared_ptr<Storage> storage_;
  Layout layout_;
  DType dtype_ = DType::float32;
};

/// A parameter that takes either. It refers to the tensor, as a string_view does to a string.
class TensorOrScalar {
 public:
  TensorOrScalar(const Tensor& tensor) : tensor_(&tensor) {}
  template <std::convertible_to<Scalar> T>
  TensorOrScalar(T number) : scalar_(number) {}

  /// Null for a scalar.
  const Tensor* tensor() const { return tensor_; }
  Scalar scalar() const { return scalar_; }
  DType dtype() const { return tensor_ != nullptr ? tensor_->dtype() : scalar_.dtype(); }

 private:
  const Tensor* tensor_ = nullptr;
  Scalar scalar_ = 0;
};

/// The smallest dtype that suits both, by PyTorch's rules.
DType promote_types(DType a, DType b);
/// The dtype that operands meet in. Tensors with axes decide. Those without, and then scalars,
/// count only if they are of a higher kind: bool, then integer, then float.
DType result_type(std::span<const TensorOrScalar> operands);
inline DType result_type(std::initializer_list<TensorOrScalar> operands) {
  return result_type(std::span(operands.begin(), operands.size()));
}

struct ReshapeOptions {
  /// Pads the storage where needed, so that the first element and each row start on 64 bytes.
  bool align = false;
  /// Makes a needed copy in place if nothing else holds the storage: pass the tensor by std::move.
  bool reuse_memory = false;
};

Tensor reshape(Tensor x, const Dims& shape, const ReshapeOptions& options = {});

/// Whether a write to one could change an element of the other.
bool shares_memory(const Tensor& a, const Tensor& b);

/// A contiguous tensor whose elements are not yet set.
Tensor empty(const Dims& shape, DType dtype = DType::float32, Device device = Device::cpu);

struct Blob {
  const void* data;  ///< The first element, aligned to its size.
  DType dtype;
  Dims shape;
  Dims strides;  ///< In elements, of any sign.
  bool writable = false;
  std::shared_ptr<void> owner = nullptr;  ///< Kept for as long as a tensor uses the memory.
  bool frozen =
      false;  ///< A promise that nobody else writes to it, so that copies may be deferred.
  Device device = Device::cpu;  ///< A GPU's memory must be ready for the current stream.
};

/// Borrows memory, which must outlive the tensor and its views.
Tensor from_blob(const Blob& blob);

/// The row-major layout of `shape`. Throws unless it has `size` elements.
Layout dense_layout_of(std::size_t size, const Dims& shape);

/// Borrows `elements` in row-major order. The tensor is read-only if they are const.
template <class T, std::size_t kExtent>
Tensor from_blob(std::span<T, kExtent> elements, const Dims& shape) {
  return from_blob({elements.data(), dtype_of<T>(), shape,
                    dense_layout_of(elements.size(), shape).strides, !std::is_const_v<T>});
}

}  // namespace tilecast
