// MatMul for float64 and integers.
#include "ops/wide_matmul.h"

#include <utility>

#include "base/visit_dtype.h"
#include "kernels/wide_product.h"
#include "layout/axes.h"
#include "ops/schedule.h"

namespace tilecast {
namespace {

Operand transposed(const Operand& x) {
  return x.with(x.layout.permuted(order_with_last(x.rank(), x.rank() - 2)));
}

}  // namespace

Operand prepare_wide_matmul(Call& call) {
  Schedule& schedule = call.schedule;
  const DType wide = compute_dtype(call.dtype(0));
  const Operand out = schedule.temporary(wide, Layout::dense(call.result_shape()));
  Operand a = schedule.cast(call[0], wide);
  Operand b = schedule.cast(call[1], wide);
  Operand c = out;
  if (b.rank() == 1) {
    b.layout = b.layout.with_axis(1);
    c.layout = c.layout.with_axis(c.rank());
  }
  if (a.rank() == 1) {
    a.layout = a.layout.with_axis(0);
    c.layout = c.layout.with_axis(c.rank() - 1);
  }
  const Dims batch = c.shape().slice(0, c.rank() - 2);
  for (Operand* x : {&a, &b}) {
    x->layout = x->layout.broadcast_to(batch + x->shape().slice(x->rank() - 2, x->rank()));
  }
  // Vectors run along the columns, and so few would leave most lanes empty.
  if (c.shape().back() < std::min<int64_t>(8, c.shape()[c.rank() - 2])) {
    a = transposed(std::exchange(b, transposed(a)));
    c = transposed(c);
  }
  schedule.launch(wide_product_kernel(wide, c.layout, a.layout, b.layout), {c, a, b});
  return schedule.cast(out, call.dtype(0));
}

}  // namespace tilecast
