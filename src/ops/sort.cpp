// Sorting along an axis.
#include "ops/sort.h"

#include "kernels/sort.h"
#include "layout/axes.h"
#include "ops/schedule.h"

namespace tilecast {

void ArgSort::infer(Inference& in) const {
  in.set_dtype(DType::int64);
  Shape shape = in.shape(0);
  const int along = normalize_axis(axis, shape.size());
  if (in.inputs() > 1) {
    const std::vector<Dim> kept = in.elements(1);
    if (kept.size() != 1) fail(ErrorKind::value, "{} must be one number", in.describe(1));
    if (below(kept[0], 0) || below(shape[along], kept[0])) {
      fail(ErrorKind::value, "k is {}, but axis {} of {} has {} elements", kept[0], along,
           in.describe(0), shape[along]);
    }
    shape[along] = kept[0];
  }
  in.set_shape(shape);
}

Operand ArgSort::prepare(Call& call) const {
  const Operand& x = call[0];
  const Dims last = order_with_last(x.rank(), normalize_axis(axis, x.rank()));
  const Operand out = call.allocate(iota(x.rank()));
  call.schedule.launch(
      sort_kernel(x.dtype, out.layout.permuted(last), x.layout.permuted(last), descending),
      {out, x});
  return out;
}

}  // namespace tilecast
