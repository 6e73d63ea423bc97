// Writing new tokens into a key-value cache whose sequences differ in length.
#include "ops/cache.h"

#include "layout/axes.h"
#include "ops/assemble.h"
#include "ops/indexing.h"
#include "ops/schedule.h"
#include "tensor/values.h"

namespace tilecast {

void WriteCache::infer(Inference& in) {
  in.expect_same_dtype(1, 2);
  in.expect_integers(2);
  const std::vector<Dim> length = in.elements(3);
  check(length.size() == 1, "the total length must be one number");
  Shape shape = in.shape(0);
  const Shape& tokens = in.shape(1);
  if (shape.size() != 4 || tokens.size() != 4 ||
      !may_be_equal(tokens, {shape[0], shape[1], tokens[kAxis], shape[3]})) {
    fail(ErrorKind::value, "the new tokens {} do not fit the cache {}", in.describe(1),
         in.describe(0));
  }
  check(may_be_equal(in.shape(2), {tokens[0], tokens[kAxis]}),
        "there must be a length for each of the {} sequences", tokens[0]);
  shape[kAxis] = max(shape[kAxis], length[0]);
  in.set_shape(shape);
}

Operand WriteCache::prepare(Call& call) {
  Schedule& schedule = call.schedule;
  const Operand out = call.allocate_strided(iota(4));
  const int64_t old = call[0].shape()[kAxis];
  const Operand kept = out.with(out.layout.sliced(kAxis, 0, old));
  if (kept.buffer != call[0].buffer) schedule.copy(kept, call[0]);
  schedule.copy(out.with(out.layout.sliced(kAxis, old, out.shape()[kAxis] - old)),
                schedule.constant(scalar_tensor(0, out.dtype)));
  const Layout places = call[2].layout.with_axis(1).with_axis(3).broadcast_to(call[1].shape());
  const InData<ScatterElements> scatter{{.axis = kAxis, .wraps = false}};
  return schedule.call(scatter, {out, call[2].with(places), call[1]});
}

std::optional<int64_t> extended_axis(const Op& op) {
  if (const auto* concat = op.as<Concat>()) return concat->axis;
  return op.as<WriteCache>() != nullptr ? std::optional(WriteCache::kAxis) : std::nullopt;
}

int64_t extended_length(const Op& op, std::span<const Operand> inputs, const Schedule& schedule) {
  const auto* concat = op.as<Concat>();
  if (concat == nullptr) {
    return std::max(inputs[0].shape()[WriteCache::kAxis],
                    to_integers(schedule.value(inputs[3]))[0]);
  }
  int64_t length = 0;
  for (const Operand& piece : inputs) {
    length += piece.shape()[normalize_axis(concat->axis, piece.rank())];
  }
  return length;
}

}  // namespace tilecast
