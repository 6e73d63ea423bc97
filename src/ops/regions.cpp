// Operators on the boxes of a detector.
#include "ops/regions.h"

#include <algorithm>

#include "ops/schedule.h"

namespace tilecast {

void RegionPool::infer(Inference& in) const {
  check_supported(in.dtype(0) == DType::float32 || in.dtype(0) == DType::float64,
                  "{} is not supported", in.dtype(0));
  in.expect_same_dtype(1, 2);
  const Shape& images = in.shape(0);
  check(images.size() == 4 && images[2] != 0 && images[3] != 0,
        "{} must hold images with pixels on 2 axes", in.describe(0));
  check(in.dtype(2) == DType::int64 && in.rank(2) == 1 &&
            may_be_equal(in.shape(1), {in.shape(2)[0], 4}),
        "the regions {} must have 4 coordinates for each of {}", in.describe(1), in.describe(2));
  check(bins.size() == 2 && std::ranges::min(bins) > 0, "a region cannot have {} bins", bins);
  in.set_shape({in.shape(1)[0], images[1], bins[0], bins[1]});
}

Operand RegionPool::prepare(Call& call) const {
  Schedule& schedule = call.schedule;
  const Dims order = channels_last(4);
  const Operand out = call.allocate(order);
  schedule.launch(
      region_pool_kernel(out.dtype, how, pick(out.shape(), order), pick(call[0].shape(), order)),
      {out, schedule.to_order(call[0], order), schedule.contiguous(call[1]),
       schedule.contiguous(call[2])});
  return out;
}

void Suppress::infer(Inference& in) {
  in.set_dtype(DType::int64);
  check(in.dtype(0) == DType::float32, "the boxes must be float32, but are {}", in.dtype(0));
  in.expect_same_dtype(1, 4);
  const Shape& scores = in.shape(1);
  check(scores.size() == 3 && may_be_equal(in.shape(0), {scores[0], scores[2], 4}),
        "the boxes {} do not fit the scores {}", in.describe(0), in.describe(1));
  check(in.rank(2) == 0 && in.rank(3) == 0 && in.rank(4) == 0, "the limits must be scalars");
  in.set_shape({scores[0], scores[1], min(max(in.elements(4)[0], 0), scores[2])});
}

Operand Suppress::prepare(Call& call) {
  Schedule& schedule = call.schedule;
  const Operand out = call.allocate(iota(3));
  schedule.launch(
      suppression_kernel(call[1].shape(), out.shape()[2]),
      {out, schedule.contiguous(call[0]), schedule.contiguous(call[1]), call[2], call[3]});
  return out;
}

}  // namespace tilecast
