// The methods of Tensor that only check their arguments and change the layout.
#include "tensor/views.h"

#include <algorithm>

#include "base/check.h"
#include "layout/axes.h"
#include "tensor/storage.h"

namespace tilecast {
namespace {

/// Names two neighbouring axes that `target` would join, but that do not continue each other.
[[noreturn]] void throw_no_view(const Layout& layout, const Dims& target) {
  int64_t inner = -1;
  int64_t outer = layout.rank() - 1;
  for (int64_t inside = 1; outer >= 0; inside *= layout.shape[outer--]) {
    if (layout.shape[outer] == 1) continue;
    int64_t cut = 1;
    for (int axis = target.size() - 1; cut < inside; --axis) cut *= target[axis];
    const bool joined = inner >= 0 && cut != inside;
    if (joined && layout.strides[outer] != layout.strides[inner] * layout.shape[inner]) break;
    inner = outer;
  }
  fail(ErrorKind::value,
       "shape {} with strides {} cannot be viewed as {}: axes {} and {} would be joined, but do "
       "not continue each other in memory; use reshape",
       layout.shape, layout.strides, target, outer, inner);
}

}  // namespace

Dims complete_shape(const Dims& from, const Dims& shape) {
  Dims result = shape;
  int64_t* free = nullptr;
  int64_t known = 1;
  bool valid = true;
  for (int64_t& size : result) {
    if (size == -1 && free == nullptr) {
      free = &size;
    } else {
      valid = valid && size >= 0 && !__builtin_mul_overflow(known, size, &known);
    }
  }
  const int64_t total = product(from);
  if (free != nullptr && known > 0) known *= * free = total / known;
  check(valid && known == total && (free == nullptr || *free >= 0),
        "shape {} ({} elements) cannot be reshaped to {}", from, total, shape);
  return result;
}

Dims format_order(MemoryFormat format, int rank) {
  if (format == MemoryFormat::contiguous) return iota(rank);
  check(rank >= 3, "channels_last needs at least 3 axes, but the tensor has {}", rank);
  return order_with_last(rank, 1);
}

int64_t Tensor::size(int64_t axis) const { return shape()[normalize_axis(axis, dim())]; }
int64_t Tensor::stride(int64_t axis) const { return strides()[normalize_axis(axis, dim())]; }

bool Tensor::is_contiguous(MemoryFormat format) const {
  if (format == MemoryFormat::contiguous) return is_contiguous();
  return dim() >= 3 && layout_.permuted(format_order(format, dim())).is_contiguous();
}

Tensor Tensor::view(const Dims& shape) const {
  const Dims target = complete_shape(layout_.shape, shape);
  const std::optional<Layout> layout = layout_.reshaped(target);
  if (!layout) throw_no_view(layout_, target);
  return with_layout(*layout);
}

Tensor Tensor::permute(const Dims& axes) const {
  check(axes.size() == dim(), "the permutation {} does not fit shape {}", axes, shape());
  Tensor result = *this;
  unsigned seen = 0;
  for (int i = 0; i < dim(); ++i) {
    const int axis = normalize_axis(axes[i], dim());
    check((seen & 1U << axis) == 0, "axis {} is named twice", axes[i]);
    seen |= 1U << axis;
    result.layout_.shape[i] = shape()[axis];
    result.layout_.strides[i] = strides()[axis];
  }
  return result;
}

Tensor Tensor::transpose(int64_t axis0, int64_t axis1) const {
  const int a = normalize_axis(axis0, nameable_axes(*this));
  const int b = normalize_axis(axis1, nameable_axes(*this));
  Tensor result = *this;
  if (a == b) return result;
  std::swap(result.layout_.shape[a], result.layout_.shape[b]);
  std::swap(result.layout_.strides[a], result.layout_.strides[b]);
  return result;
}

Tensor Tensor::squeeze() const {
  Layout layout{.offset = layout_.offset};
  for (int axis = 0; axis < dim(); ++axis) {
    if (shape()[axis] != 1) append_axis(layout, shape()[axis], strides()[axis]);
  }
  return with_layout(layout);
}

Tensor Tensor::squeeze(const Dims& axes) const {
  const Dims named = normalize_axes(axes, nameable_axes(*this));
  Tensor result = *this;
  for (int axis = dim() - 1; axis >= 0; --axis) {
    if (shape()[axis] != 1 || !named.contains(axis)) continue;
    result.layout_.shape.erase(axis);
    result.layout_.strides.erase(axis);
  }
  return result;
}

Tensor Tensor::unsqueeze(int64_t axis) const {
  const int at = normalize_axis(axis, dim() + 1);
  return with_layout(layout_.with_axis(at, 1, at < dim() ? shape()[at] * strides()[at] : 1));
}

Tensor Tensor::expand(const Dims& shape) const {
  Dims target = shape;
  const int added = target.size() - dim();
  bool fits = added >= 0;
  for (int axis = 0; fits && axis < dim(); ++axis) {
    int64_t& size = target[added + axis];
    if (size == -1) size = layout_.shape[axis];
    fits = size == layout_.shape[axis] || layout_.shape[axis] == 1;
  }
  check(fits, "shape {} does not broadcast to {}", layout_.shape, shape);
  return with_layout(layout_.broadcast_to(Layout::dense(target).shape));
}

Tensor Tensor::narrow(int64_t axis, int64_t start, int64_t length) const {
  const int along = normalize_axis(axis, dim());
  const int64_t size = shape()[along];
  const int64_t first = start < 0 ? start + size : start;
  if (first < 0 || length < 0 || length > size - first) {
    fail(ErrorKind::index, "{} elements from {} on are out of range for axis {} of size {}", length,
         start, along, size);
  }
  return with_layout(layout_.sliced(along, first, length));
}

Tensor Tensor::select(int64_t axis, int64_t index) const {
  const int along = normalize_axis(axis, dim());
  return with_layout(layout_.selected(along, normalize_index(index, shape()[along], along)));
}

std::vector<Tensor> Tensor::chunk(int64_t chunks, int64_t axis) const {
  check(chunks > 0, "the number of chunks is {}, but must be positive", chunks);
  if (size(axis) == 0) return {static_cast<std::size_t>(chunks), *this};
  return split((size(axis) - 1) / chunks + 1, axis);
}

std::vector<Tensor> Tensor::split(int64_t size, int64_t axis) const {
  const int64_t total = this->size(axis);
  if (total == 0 && size >= 0) return {*this};
  check(size > 0, "the size of a piece is {}, but must be positive", size);
  std::vector<int64_t> sizes(total / size, size);
  if (total % size != 0) sizes.push_back(total % size);
  return split(sizes, axis);
}

std::vector<Tensor> Tensor::split(std::span<const int64_t> sizes, int64_t axis) const {
  const int64_t total = size(axis);
  std::vector<Tensor> pieces;
  pieces.reserve(sizes.size());
  int64_t start = 0;
  for (const int64_t length : sizes) {
    if (length < 0 || length > total - start) break;
    pieces.push_back(narrow(axis, start, length));
    start += length;
  }
  check(pieces.size() == sizes.size() && start == total,
        "the sizes must not be negative, and must add up to the {} of axis {}", total, axis);
  return pieces;
}

Tensor Tensor::unfold(int64_t axis, int64_t size, int64_t step) const {
  const int along = normalize_axis(axis, dim());
  const int64_t total = shape()[along];
  check(0 <= size && size <= total && step > 0,
        "windows of {} in steps of {} do not fit axis {} of size {}", size, step, along, total);
  return with_layout(layout_.sliced(along, 0, (total - size) / step + 1, step)
                         .with_axis(dim(), size, strides()[along]));
}

Tensor Tensor::diagonal(int64_t offset, int64_t axis1, int64_t axis2) const {
  const int down = normalize_axis(axis1, dim());
  const int across = normalize_axis(axis2, dim());
  check(down != across, "axis {} is named twice", axis2);
  const int64_t shift = std::clamp(offset, -shape()[down], shape()[across]);
  const int64_t row = std::max<int64_t>(-shift, 0);
  const int64_t column = std::max<int64_t>(shift, 0);
  const int64_t length = std::min(shape()[down] - row, shape()[across] - column);
  Layout layout{.offset = layout_.offset};
  if (length > 0) layout.offset += row * strides()[down] + column * strides()[across];
  for (int axis = 0; axis < dim(); ++axis) {
    if (axis != down && axis != across) append_axis(layout, shape()[axis], strides()[axis]);
  }
  append_axis(layout, length, strides()[down] + strides()[across]);
  return with_layout(layout);
}

Tensor Tensor::as_strided(const Dims& shape, const Dims& strides,
                          std::optional<int64_t> storage_offset) const {
  check(shape.size() == strides.size(), "shape {} and strides {} differ in length", shape, strides);
  Layout layout{Layout::dense(shape).shape, strides, storage_offset.value_or(layout_.offset)};
  const int64_t capacity = storage_of(*this).bytes() / size_of(dtype_);
  // Bounding each axis first keeps the extent from overflowing.
  bool inside = 0 <= layout.offset && layout.offset <= capacity;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int64_t most = capacity / std::max<int64_t>(shape[axis] - 1, 1);
    if (-most <= strides[axis] && strides[axis] <= most) continue;
    inside = inside && (shape[axis] == 1 || layout.numel() == 0);
    layout.strides[axis] = 0;
  }
  check(inside && layout.extent().first >= 0 && layout.extent().second <= capacity,
        "shape {} with strides {} at offset {} reaches outside the storage of {} elements", shape,
        strides, layout.offset, capacity);
  return with_layout(layout);
}

}  // namespace tilecast
