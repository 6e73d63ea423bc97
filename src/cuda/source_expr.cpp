// Writing a kernel's text: element expressions, rounded as the CPU's interpreter rounds them.
#include <bit>

#include "base/text.h"
#include "base/visit_dtype.h"
#include "cuda/source.h"

namespace tilecast::cuda {

std::string stored_type(DType dtype) {
  if (dtype == DType::boolean) return "uint8";
  return is_floating(dtype) && size_of(dtype) == 2 ? "uint16" : to_string(dtype);
}

std::string compute_type(DType dtype) { return to_string(compute_dtype(dtype)); }

std::string widened(DType dtype, std::string_view stored) {
  switch (dtype) {
    case DType::boolean: return fmt::format("int32({} != 0)", stored);
    case DType::float16: return fmt::format("from_half({})", stored);
    case DType::bfloat16: return fmt::format("from_bfloat({})", stored);
    default: return fmt::format("{}({})", compute_type(dtype), stored);
  }
}

std::string narrowed(DType dtype, std::string_view computed) {
  switch (dtype) {
    case DType::boolean: return fmt::format("uint8({} != 0)", computed);
    case DType::float16: return fmt::format("to_half({})", computed);
    case DType::bfloat16: return fmt::format("to_bfloat({})", computed);
    default: return fmt::format("{}({})", dtype, computed);
  }
}

std::string literal(DType dtype, double value) {
  if (dtype == DType::float64) {
    return fmt::format("__longlong_as_double({}ULL)", std::bit_cast<std::uint64_t>(value));
  }
  if (!is_floating(dtype)) return fmt::format("{}({})", compute_type(dtype), value);
  return fmt::format("__int_as_float({}U)", std::bit_cast<unsigned>(static_cast<float>(value)));
}

std::string Source::apply(const Instruction& step, std::span<const Instruction> code,
                          const Names& values) {
  const auto& [fn, dtype, args, payload] = step;
  const std::span used = std::span(args).first(info(fn).arity);
  const Instruction& last = code[used.back()];
  const std::string& x = values[args[0]];
  if (fn == Fn::cast) {
    return dtype == DType::boolean ? fmt::format("int32({} != 0)", x)
                                   : fmt::format("fn::convert<{}>({})", compute_type(dtype), x);
  }
  if (fn == Fn::pow && last.fn == Fn::constant && (last.number() == 2 || last.number() == 3)) {
    const std::string square = fmt::format("fn::mul({0}, {0})", x);
    return last.number() == 2 ? square : fmt::format("fn::mul({}, {})", square, x);
  }
  const bool divides = fn == Fn::div || fn == Fn::mod || fn == Fn::fmod || fn == Fn::pow;
  const bool safe =
      last.fn == Fn::constant && (fn == Fn::pow ? last.number() >= 0 : last.payload != 0);
  may_fault_ = may_fault_ || (divides && !is_floating(dtype) && !safe);
  return fmt::format("fn::{}({}{})", info(fn).name,
                     join(used, [&](int arg) { return values[arg]; }), divides ? ", fault" : "");
}

std::string Source::evaluate(const Expr& expr, FunctionRef<std::string(int, DType)> input) {
  Names values;
  for (const Instruction& step : expr.code()) {
    const std::string type = compute_type(step.dtype);
    std::string value;
    if (step.fn == Fn::input) {
      value = input(static_cast<int>(step.payload), step.dtype);
    } else if (step.fn != Fn::constant) {
      value = widened(step.dtype, narrowed(step.dtype, apply(step, expr.code(), values)));
    } else if (is_floating(step.dtype)) {
      value = literal(step.dtype, step.number());
    } else {
      value = fmt::format("{}({}ULL)", type, static_cast<std::uint64_t>(step.payload));
    }
    values.push_back(define(type, value));
  }
  return values.back();
}

std::string Source::map(const Expr& expr, FunctionRef<std::string(int)> stored) {
  return narrowed(expr.dtype(),
                  evaluate(expr, [&](int i, DType dtype) { return widened(dtype, stored(i)); }));
}

}  // namespace tilecast::cuda
