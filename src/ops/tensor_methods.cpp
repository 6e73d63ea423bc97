// The methods of Tensor that run an operator.
#include <tilecast/tensor.h>

#include "ops/eager.h"
#include "ops/reduce.h"
#include "tensor/values.h"

namespace tilecast {

Tensor Tensor::contiguous() const { return is_contiguous() ? *this : copy_of(*this); }

Tensor Tensor::mean(int64_t axis, bool keepdim) const {
  check(is_floating(dtype_), "mean needs a floating-point tensor, but got {}", dtype_);
  return evaluate(Reduce{.keeps_axes = keepdim, .averages = true},
                  {*this, integer_list({&axis, 1})});
}

}  // namespace tilecast
