// Matrix products in float64 and in integers, which the float32 engine does not serve.
#pragma once

#include <tilecast/dtype.h>
#include <tilecast/layout.h>

#include "kernels/kernel.h"

namespace tilecast {

/// C = A B for matrices of any strides behind the same batch axes. `dtype` is a compute type other
/// than float32. Integers wrap around.
Kernel wide_product_kernel(DType dtype, const Layout& c, const Layout& a, const Layout& b);

}  // namespace tilecast
