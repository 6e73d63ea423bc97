// Tensor: a typed, strided view of shared storage.
#pragma once

#include <tilecast/dtype.h>
#include <tilecast/layout.h>

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

namespace tilecast {

class Storage;

/// Copying a Tensor shares its elements.
class Tensor {
 public:
  /// No tensor; see defined().
  Tensor() = default;
  Tensor(std::shared_ptr<Storage> storage, DType dtype, const Layout& layout)
      : storage_(std::move(storage)), layout_(layout), dtype_(dtype) {}

  bool defined() const { return storage_ != nullptr; }
  DType dtype() const { return dtype_; }
  const Layout& layout() const { return layout_; }
  const Dims& shape() const { return layout_.shape; }
  /// In elements.
  const Dims& strides() const { return layout_.strides; }
  int dim() const { return layout_.rank(); }
  std::int64_t numel() const { return layout_.numel(); }
  bool is_contiguous() const { return layout_.is_contiguous(); }
  const std::shared_ptr<Storage>& storage() const { return storage_; }

  /// The address of the first element.
  const void* data_ptr() const;
  /// The same, for writing. Throws if the memory is read-only.
  void* mutable_data_ptr() const;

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

  /// This tensor if it is contiguous, and otherwise a copy that is.
  Tensor contiguous() const;
  Tensor mean(std::int64_t axis, bool keepdim = false) const;

 private:
  void check_dtype(DType wanted) const;

  std::shared_ptr<Storage> storage_;
  Layout layout_;
  DType dtype_ = DType::float32;
};

/// A contiguous tensor whose elements are not yet set.
Tensor empty(const Dims& shape, DType dtype = DType::float32);

struct Blob {
  const void* data;  ///< The first element, aligned to its size.
  DType dtype;
  Dims shape;
  Dims strides;  ///< In elements, of any sign.
  bool writable = false;
  std::shared_ptr<void> owner = nullptr;  ///< Kept for as long as a tensor uses the memory.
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
