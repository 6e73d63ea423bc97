// Reshaping in three tiers: a view, a deferred copy, or a copy.
#include <tilecast/tensor.h>

#include "base/cpu.h"
#include "layout/axes.h"
#include "ops/eager_map.h"
#include "ops/permute_in_place.h"
#include "tensor/overlap.h"
#include "tensor/reading.h"
#include "tensor/views.h"

namespace tilecast {
namespace {

Tensor make_deferred_copy(const Tensor& source) {
  return copy_of(source, "a reshape or a flip that no strides express was needed in memory");
}

/// The elements of `x`, which is not empty, as a contiguous tensor of `shape` that is not yet made.
/// It is safe only until the caller returns, unless `kept`.
Tensor deferred_copy(const Tensor& x, const Dims& shape, bool kept = true) {
  const Reading reading(x);
  Storage& source = *reading.fine.storage();
  source.realize();
  Tensor result(Storage::deferred(reading.fine, make_deferred_copy), x.dtype(),
                Layout::dense(shape));
  if (kept && source.exposed()) result.storage()->realize();
  return result;
}

bool is_aligned(const Tensor& x) {
  const int64_t size = size_of(x.dtype());
  // Memory that is yet to be made will start on a line, as address 0 does.
  const auto base = reinterpret_cast<std::intptr_t>(x.storage()->address());
  bool aligned = (base + x.storage_offset() * size) % kCacheLine == 0;
  for (int axis = 0; axis < x.dim(); ++axis) {
    const int64_t stride = x.strides()[axis];
    if (x.shape()[axis] == 1) continue;
    aligned = aligned && (axis == x.dim() - 1 ? stride == 1 : stride * size % kCacheLine == 0);
  }
  return aligned || x.numel() == 0;
}

/// An unset tensor whose rows are padded to whole lines.
Tensor empty_aligned(const Dims& shape, DType dtype, Device device) {
  if (shape.size() < 2) return empty(shape, dtype, device);
  Dims padded = shape;
  padded.back() = round_up(shape.back(), kCacheLine / size_of(dtype));
  return empty(padded, dtype, device).narrow(-1, 0, shape.back());
}

bool is_sole_owner(const Tensor& x) {
  const Storage& storage = *x.storage();
  return x.storage().use_count() == 1 && !storage.borrowed() && !storage.exposed() &&
         storage.writable() && !x.is_deferred() && storage.device() == Device::cpu;
}

}  // namespace

Tensor Tensor::reshape(const Dims& shape) const {
  const Dims target = complete_shape(layout_.shape, shape);
  const std::optional<Layout> view = layout_.reshaped(target);
  return view ? with_layout(*view) : deferred_copy(*this, target);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the caller may hand over its reference.
Tensor reshape(Tensor x, const Dims& shape, const ReshapeOptions& options) {
  if (!x.defined()) throw_undefined_tensor();
  const Dims target = complete_shape(x.shape(), shape);
  const std::optional<Layout> view = x.layout().reshaped(target);
  const bool pads = options.align && !target.empty() && product(target) != target.back() &&
                    target.back() * size_of(x.dtype()) % kCacheLine != 0;
  Tensor result;
  if (view) {
    result = x.with_layout(*view);
  } else if (options.reuse_memory && !pads && is_sole_owner(x) && is_nested(x.layout())) {
    result = permute_in_place(x).view(target);
  } else {
    result = deferred_copy(x, target, !pads);
  }
  if (!options.align || is_aligned(result)) return result;
  return copy_for_layout(result, empty_aligned(target, x.dtype(), x.device()),
                         "a reshape had to align its rows");
}

Tensor Tensor::flatten(int64_t first_axis, int64_t last_axis) const {
  if (dim() == 0) return unsqueeze(0).flatten(first_axis, last_axis);
  const int first = normalize_axis(first_axis, dim());
  const int end = normalize_axis(last_axis, dim()) + 1;
  check(first < end, "axis {} comes after axis {}", first_axis, last_axis);
  Dims joined;
  for (int axis = 0; axis < dim(); ++axis) {
    if (axis <= first || axis >= end) joined.push_back(1);
    joined.back() *= shape()[axis];
  }
  return reshape(joined);
}

Tensor Tensor::flip(const Dims& axes) const {
  Layout mirrored = layout_;
  for (const int64_t axis : normalize_axes(axes, nameable_axes(*this))) {
    if (dim() > 0) mirrored = mirrored.sliced(axis, shape()[axis] - 1, shape()[axis], -1);
  }
  return numel() == 0 ? empty(shape(), dtype_, device())
                      : deferred_copy(with_layout(mirrored), shape());
}

}  // namespace tilecast
