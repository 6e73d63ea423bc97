// Any function of the elements at one position.
#include "ops/elementwise.h"

#include <algorithm>

#include "kernels/epilogue.h"
#include "ops/backend.h"

namespace tilecast {
namespace {

/// One instruction on dimensions, where the scalar program can express it.
std::optional<Dim> apply_to_dims(const Instruction& instruction, Dim a, Dim b, Dim c) {
  const bool truth = instruction.dtype == DType::boolean;
  switch (instruction.fn) {
    case Fn::constant: return instruction.payload;
    case Fn::cast: return truth ? 1 - equal(a, 0) : a;
    case Fn::select: return select(a, b, c);
    case Fn::add: return a + b;
    case Fn::sub: return a - b;
    case Fn::mul: return a * b;
    case Fn::div: return a / b;
    case Fn::fmod: return a - a / b * b;
    case Fn::mod: {
      const Dim rest = a - a / b * b;
      return select(select(less(b, 0), less(0, rest), less(rest, 0)), rest + b, rest);
    }
    case Fn::min: return min(a, b);
    case Fn::max: return max(a, b);
    case Fn::equal: return equal(a, b);
    case Fn::less: return less(a, b);
    case Fn::less_equal: return 1 - less(b, a);
    case Fn::neg: return 0 - a;
    case Fn::abs: return max(a, 0 - a);
    case Fn::bit_and: return truth ? std::optional(min(a, b)) : std::nullopt;
    case Fn::bit_or: return truth ? std::optional(max(a, b)) : std::nullopt;
    case Fn::bit_xor: return truth ? std::optional(1 - equal(a, b)) : std::nullopt;
    default: return std::nullopt;
  }
}

std::optional<Dim> evaluate_on_dims(const Expr& expr, std::span<const Dim> inputs) {
  std::vector<Dim> values;
  for (const Instruction& instruction : expr.code()) {
    const auto& [fn, dtype, args, payload] = instruction;
    if (dtype != DType::int64 && dtype != DType::int32 && dtype != DType::boolean) return {};
    const auto arg = [&](int i) {
      return instruction.args[i] < 0 ? Dim() : values[instruction.args[i]];
    };
    const std::optional<Dim> value =
        fn == Fn::input ? inputs[payload] : apply_to_dims(instruction, arg(0), arg(1), arg(2));
    if (!value) return {};
    values.push_back(dtype == DType::int32 && fn != Fn::input ? apply(DimOp::to_int32, *value)
                                                              : *value);
  }
  return values.back();
}

/// Follows arithmetic on shapes element by element.
void track_elements(const Expr& expr, Inference& in) {
  std::vector<std::vector<Dim>> lists;
  std::size_t size = 1;
  for (int i = 0; i < in.inputs(); ++i) {
    std::optional<std::vector<Dim>> list = tracked_elements(in.fact(i));
    if (!list || in.rank(i) > 1) return;
    if (list->size() != 1) size = list->size();
    lists.push_back(std::move(*list));
  }
  std::vector<Dim> results;
  for (std::size_t at = 0; at < size; ++at) {
    std::vector<Dim> inputs;
    inputs.reserve(lists.size());
    for (const std::vector<Dim>& list : lists) inputs.push_back(list[at % list.size()]);
    const std::optional<Dim> result = evaluate_on_dims(expr, inputs);
    if (!result) return;
    results.push_back(*result);
  }
  in.set_elements(std::move(results));
}

}  // namespace

std::optional<Fn> Elementwise::primitive() const {
  const std::span<const Instruction> code = expr.code();
  const int arity = info(expr.result().fn).arity;
  if (count(code) != arity + 1) return std::nullopt;
  for (int i = 0; i < arity; ++i) {
    const Instruction& arg = code[expr.result().args[i]];
    if (arg.fn != Fn::input || arg.payload != i) return std::nullopt;
  }
  return expr.result().fn;
}

/// Input i of `expr`, from `first` on, must be the operator's input i + `shift`.
static void check_expr_inputs(const Expr& expr, const Inference& in, int first, int shift) {
  check_supported(in.inputs() < kMaxOperands, "an expression may have at most {} inputs",
                  kMaxOperands - 1);
  for (const auto& [fn, dtype, args, payload] : expr.code()) {
    if (fn != Fn::input || payload < first) continue;
    const int input = static_cast<int>(payload) + shift;
    check(in.dtype(input) == dtype, "input {} is {}, but must be {}", input + 1, in.dtype(input),
          dtype);
  }
}

void check_product_expr(const Expr& expr, const Inference& in, int first_extra, DType sum) {
  const auto is_product = [](const Instruction& step) {
    return step.fn == Fn::input && step.payload == 0;
  };
  const auto product = std::ranges::find_if(expr.code(), is_product);
  check(std::ranges::count_if(expr.code(), is_product) == 1 && product->dtype == sum &&
            (sum == DType::int32 || expr.dtype() == sum),
        "an expression on a product must take and give {}", sum);
  check_expr_inputs(expr, in, 1, first_extra - 1);
}

void Elementwise::infer(Inference& in) const {
  in.set_dtype(expr.dtype());
  check_expr_inputs(expr, in, 0, 0);
  in.set_broadcast_shape(in.shape(0), 1);
  for (int i = 0; i < in.inputs(); ++i) {
    if (!in.fact(i).elements) continue;
    track_elements(expr, in);
    break;
  }
}

Operand Elementwise::prepare(Call& call) const {
  const Dims shape = call.result_shape();
  const Operand& largest = *std::ranges::max_element(
      call.operands, {}, [](const Operand& input) { return distinct_elements(input.layout); });
  const Operand out =
      call.allocate_strided(call.wish_or(largest.layout.broadcast_to(shape).axis_order()));
  launch(call.schedule, out, call.operands);
  return out;
}

void Elementwise::launch(Schedule& schedule, const Operand& out,
                         std::span<const Operand> inputs) const {
  std::vector<Operand> operands{out};
  std::vector<Layout> layouts{out.layout};
  std::vector<DType> dtypes{out.dtype};
  for (const Operand& input : inputs) {
    operands.push_back(input);
    layouts.push_back(input.layout.broadcast_to(out.shape()));
    dtypes.push_back(input.dtype);
  }
  schedule.launch(schedule.backend().map(expr, layouts, dtypes), operands, InPlace{0});
}

Operand prepare_unfused(const Op& op, Call& call) {
  constexpr int kOwn = Op::kInputsBeforeEpilogue;
  call.schedule.note("the epilogue runs by itself, since an operand broadcasts the product");
  std::vector<Operand> inputs(call.operands.begin() + kOwn - 1, call.operands.end());
  inputs[0] =
      call.schedule.call(op.with_epilogue(bare_product(*op.epilogue())), call.operands.first(kOwn));
  return call.schedule.call(Elementwise{*op.epilogue()}, inputs);
}

}  // namespace tilecast
