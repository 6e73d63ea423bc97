// The operators that branches and loops are made of.
#include "ops/control.h"

#include "layout/axes.h"
#include "ops/schedule.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

void expect_condition(const Inference& in) {
  if (in.dtype(0) != DType::boolean || (in.fact(0).shape && differ(product(in.shape(0)), 1))) {
    fail(ErrorKind::value, "the condition {} must be one bool, but is {}", in.describe(0),
         in.dtype(0));
  }
}

int chosen_input(const Inference& in) { return to_integers(in.fact(0).constant)[0] != 0 ? 1 : 2; }

}  // namespace

void Choose::infer(Inference& in) {
  in.set_dtype(in.dtype(1));
  expect_condition(in);
  check(in.dtype(1) == in.dtype(2), "one branch gives {}, but the other {}", in.dtype(1),
        in.dtype(2));
  if (in.fact(0).constant.defined()) {
    in.set_shape(in.shape(chosen_input(in)));
    return;
  }
  if (in.rank(1) != in.rank(2)) throw Undecided();
  Shape shape = in.shape(1);
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != in.shape(2)[axis]) shape[axis] = in.unknown();
  }
  in.set_shape(shape);
}

Operand Choose::prepare(Call& call) { return call[chosen_input(call)]; }

Operand BetweenStages::prepare(Call& /*call*/) {
  fail(ErrorKind::value, "a part of a loop stands outside of one");
}

void Carried::infer(Inference& in) const {
  check(in.inputs() == 2, "a carried value has 2 inputs");
  if (!keeps_rank) throw Undecided();
  Shape shape = in.shape(0);
  for (const int64_t axis : normalize_axes(changing, shape.size())) shape[axis] = in.unknown();
  in.set_shape(shape);
}

void LoopEnd::infer(Inference& in) {
  expect_condition(in);
  check(in.inputs() % 2 == 0, "a carried value lacks its next one");
  for (int i = 2; i < in.inputs(); i += 2) {
    check(in.dtype(i) == in.dtype(i + 1), "a carried value starts as {}, but goes on as {}",
          in.dtype(i), in.dtype(i + 1));
  }
  in.set_shape({});
}

void Collected::infer(Inference& in) {
  check(in.inputs() == 2, "a collected value has 2 inputs");
  Shape shape = in.shape(0);
  check(!shape.empty(), "scalars cannot be joined");
  shape[0] = in.unknown();
  in.set_shape(shape);
}

Operand After::prepare(Call& call) { return call[0]; }

}  // namespace tilecast
