// The methods of Tensor that copy, convert and fill.
#include <tilecast/tensor.h>

#include <array>

#include "layout/axes.h"
#include "ops/eager_map.h"
#include "tensor/storage.h"
#include "tensor/transfer.h"
#include "tensor/values.h"
#include "tensor/views.h"

namespace tilecast {
namespace {

Tensor convert(const Tensor& x, DType dtype, const Tensor& out) {
  const std::array inputs{&x};
  const EagerMap map{"convert", static_cast<int64_t>(dtype), inputs, out, false};
  return map.run([&](std::span<const Expr> values) { return values[0].cast(dtype); });
}

Tensor copy_in_format(const Tensor& x, MemoryFormat format, std::string_view cause) {
  const Dims order = format_order(format, x.dim());
  const Tensor arranged = x.permute(order);
  if (!x.is_deferred()) return copy_of(arranged, cause).permute(inverse(order));
  return copy_for_layout(arranged, empty(arranged.shape(), x.dtype(), x.device()), cause)
      .permute(inverse(order));
}

}  // namespace

Tensor Tensor::contiguous(MemoryFormat format) const {
  return is_contiguous(format) ? *this : copy_in_format(*this, format, "contiguous() was called");
}

Tensor Tensor::clone(std::optional<MemoryFormat> format) const {
  if (!format) return convert(*this, dtype_, {});
  return copy_in_format(*this, *format, is_contiguous(*format) ? "" : "clone() changed the format");
}

Tensor Tensor::to(DType dtype) const { return dtype == dtype_ ? *this : convert(*this, dtype, {}); }

Tensor Tensor::to(Device device) const {
  if (device == storage_of(*this).device()) return *this;
  const Dims order = layout_.axis_order();
  return mirrored(permute(order).contiguous(), device).permute(inverse(order));
}

const Tensor& Tensor::copy_(const Tensor& source) const {
  if (!defined()) throw_undefined_tensor();
  // Python's `x[i] += 1` ends by assigning the view to itself.
  if (source.storage_ == storage_ && source.dtype_ == dtype_ && source.layout_ == layout_) {
    prepare_for_write(*this);
  } else {
    convert(source.device() == device() ? source : source.to(device()), dtype_, *this);
  }
  return *this;
}

const Tensor& Tensor::fill_(Scalar value) const { return copy_(from_scalar(value, dtype_)); }

}  // namespace tilecast
