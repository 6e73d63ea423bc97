// The methods of Tensor that run an operator.
#include <tilecast/tensor.h>

#include "ops/eager.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "tensor/values.h"

namespace tilecast {

Tensor Tensor::contiguous(MemoryFormat) const { return is_contiguous() ? *this : copy_of(*this); }
Tensor Tensor::clone(std::optional<MemoryFormat>) const { return copy_of(*this); }
Tensor Tensor::to(DType dtype) const {
  return dtype == dtype_ ? *this
                         : evaluate(Elementwise{Expr::input(0, dtype_).cast(dtype)}, {*this});
}

Tensor Tensor::mean(int64_t axis, bool keepdim) const {
  check(is_floating(dtype_), "mean needs a floating-point tensor, but got {}", dtype_);
  return evaluate(Reduce{.keeps_axes = keepdim, .averages = true},
                  {*this, integer_list({&axis, 1})});
}

}  // namespace tilecast
