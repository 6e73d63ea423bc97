// One direction of a recurrent layer.
#include "ops/recurrence.h"

#include "ops/matmul.h"
#include "ops/schedule.h"

namespace tilecast {
namespace {

constexpr int kFirstExtra = 2;

void check_cell_expr(const Expr& expr, const Inference& in, int64_t gates) {
  bool fits = expr.dtype() == DType::float32;
  for (const auto& [fn, dtype, args, payload] : expr.code()) {
    const auto extra = static_cast<int>(payload - gates);
    if (fn == Fn::input) fits &= dtype == (extra < kFirstExtra ? DType::float32 : in.dtype(extra));
  }
  check(fits, "the cell's expressions do not fit its inputs");
}

}  // namespace

void Recur::infer(Inference& in) const {
  check_supported(in.dtype(0) == DType::float32, "{} is not supported", in.dtype(0));
  in.expect_same_dtype(1, 2);
  const Shape& state = in.shape(0);
  check(state.size() == 3 && !differ(state[0], 2) && in.rank(1) > 0 && in.rank(kFirstExtra) == 3,
        "{} are not two states of a batch", in.describe(0));
  const Shape weights{in.shape(1)[0], state[2], state[2]};
  if (packed) check_panels(in, 1, weights);
  check(packed || may_be_equal(in.shape(1), weights), "the weights {} must have shape {}",
        in.describe(1), weights);
  const int64_t gates = weights[0].value();
  check(weights[0].known() && 0 <= cell.late_gates && cell.late_gates <= gates &&
            gates + in.inputs() < kMaxOperands,
        "a cell cannot have {} gates", weights[0]);
  check_cell_expr(cell.cell, in, gates);
  check_cell_expr(cell.hidden, in, gates);
  const Shape each{in.shape(kFirstExtra)[0], state[1], state[2]};
  for (int i = kFirstExtra; i < in.inputs(); ++i) {
    const std::optional<Shape> both = broadcast_shapes(each, in.shape(i));
    check(both && may_be_equal(*both, each), "{} does not broadcast to {}", in.describe(i), each);
  }
  in.set_shape(Shape{each[0] + 1} + state);
}

Operand Recur::prepare(Call& call) const {
  Schedule& schedule = call.schedule;
  const Dims shape = call.result_shape();
  const Operand out = call.allocate(iota(shape.size()));
  schedule.copy(out.with(out.layout.selected(0, 0)), call[0]);
  std::vector<Operand> operands{
      out, packed ? schedule.contiguous(call[1]) : schedule.call(PackPanels{}, {call[1]})};
  std::vector<Layout> layouts;
  std::vector<int64_t> sizes;
  for (const Operand& extra : call.operands.subspan(kFirstExtra)) {
    operands.push_back(extra);
    layouts.push_back(extra.layout.broadcast_to({shape[0] - 1, shape[2], shape[3]}));
    sizes.push_back(size_of(extra.dtype));
  }
  schedule.launch(recurrence_kernel(cell, shape, call[1].shape()[0], std::move(layouts),
                                    std::move(sizes), schedule.threads()),
                  operands);
  return out;
}

std::optional<Packing> Recur::pack(const Inference& in) const {
  if (packed || in.fact(1).constant.numel() == 0) return std::nullopt;
  return Packing{PackPanels{}, Recur{cell, true}};
}

}  // namespace tilecast
