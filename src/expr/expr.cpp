// The element expression IR: building, checking and printing.
#include "expr/expr.h"

#include <algorithm>
#include <bit>

#include "base/check.h"
#include "base/integers.h"
#include "base/text.h"

namespace tilecast {
namespace {

constexpr std::string_view kAny = "biuf";
constexpr std::string_view kNumbers = "iuf";
constexpr std::string_view kBits = "biu";
constexpr std::string_view kIntegers = "iu";
constexpr std::string_view kFloats = "f";

constexpr auto kFunctions = std::to_array<FnInfo>({
    {"input", 0, kAny},
    {"constant", 0, kAny},
    {"cast", 1, kAny},
    {"select", 3, kAny},
    {"add", 2, kNumbers},
    {"sub", 2, kNumbers},
    {"mul", 2, kNumbers},
    {"div", 2, kNumbers},
    {"mod", 2, kNumbers},
    {"fmod", 2, kNumbers},
    {"pow", 2, kNumbers},
    {"min", 2, kAny},
    {"max", 2, kAny},
    {"equal", 2, kAny, true},
    {"less", 2, kAny, true},
    {"less_equal", 2, kAny, true},
    {"bit_and", 2, kBits},
    {"bit_or", 2, kBits},
    {"bit_xor", 2, kBits},
    {"neg", 1, kNumbers},
    {"abs", 1, kNumbers},
    {"floor", 1, kFloats},
    {"ceil", 1, kFloats},
    {"round", 1, kFloats},
    {"sqrt", 1, kFloats},
    {"exp", 1, kFloats},
    {"log", 1, kFloats},
    {"log1p", 1, kFloats},
    {"sin", 1, kFloats},
    {"cos", 1, kFloats},
    {"tanh", 1, kFloats},
    {"erf", 1, kFloats},
    {"sigmoid", 1, kFloats},
    {"gelu", 1, kFloats},
    {"silu", 1, kFloats},
    {"atan", 1, kFloats},
    {"shift_left", 2, kIntegers},
    {"shift_right", 2, kIntegers},
});

DType result_dtype(Fn fn, std::span<const Expr> args) {
  const FnInfo& function = info(fn);
  check(count(args) == function.arity, "{} takes {} operands, but got {}", function.name,
        function.arity, args.size());
  if (fn == Fn::select) {
    check(args[0].dtype() == DType::boolean, "the condition must be bool, but is {}",
          args[0].dtype());
    args = args.subspan(1);
  }
  const DType dtype = args[0].dtype();
  check(args.back().dtype() == dtype, "the operands of {} must have one dtype, but are {} and {}",
        function.name, dtype, args.back().dtype());
  check_supported(function.kinds.contains(info(dtype).kind), "{} is not defined for {}",
                  function.name, dtype);
  return function.compares ? DType::boolean : dtype;
}

}  // namespace

const FnInfo& info(Fn fn) {
  const auto index = static_cast<std::size_t>(fn);
  check(index < kFunctions.size(), "there is no element function number {}", index);
  return kFunctions[index];
}

double Instruction::number() const {
  return is_floating(dtype) ? std::bit_cast<double>(payload) : static_cast<double>(payload);
}

Expr Expr::input(int index, DType dtype) {
  Expr expr;
  expr.append({.fn = Fn::input, .dtype = dtype, .payload = index});
  return expr;
}

Expr Expr::constant(DType dtype, double value) {
  if (is_floating(dtype)) return integer(dtype, std::bit_cast<int64_t>(value));
  check(-0x1p63 <= value && value < 0x1p63, "{} has no value {}; this takes floats", dtype, value);
  return integer(dtype, static_cast<int64_t>(value));
}

Expr Expr::integer(DType dtype, int64_t value) {
  Expr expr;
  expr.append({.fn = Fn::constant, .dtype = dtype, .payload = value});
  return expr;
}

Expr Expr::apply(Fn fn, std::span<const Expr> args) {
  Instruction instruction{fn, result_dtype(fn, args)};
  Expr expr;
  for (int i = 0; i < count(args); ++i) instruction.args[i] = expr.append(args[i]);
  expr.append(instruction);
  return expr;
}

Expr Expr::of_inputs(Fn fn, std::span<const DType> dtypes) {
  std::vector<Expr> args;
  args.reserve(dtypes.size());
  for (const DType dtype : dtypes) args.push_back(input(count(args), dtype));
  return apply(fn, args);
}

Expr Expr::cast(DType dtype) const {
  Expr expr = *this;
  if (dtype != this->dtype()) expr.append({Fn::cast, dtype, {count(code_) - 1, -1, -1}});
  return expr;
}

Expr Expr::rewrite(FunctionRef<std::optional<Expr>(int)> replace) const {
  Expr expr;
  std::vector<int> places(code_.size(), -1);
  const auto place = [&](const auto& self, int index) -> int {
    if (places[index] >= 0) return places[index];
    if (const std::optional<Expr> replacement = replace(index)) {
      return places[index] = expr.append(*replacement);
    }
    Instruction instruction = code_[index];
    for (int& arg : instruction.args) arg = arg < 0 ? arg : self(self, arg);
    return places[index] = expr.append(instruction);
  };
  place(place, count(code_) - 1);
  return expr;
}

Expr Expr::substitute(std::span<const Expr> inputs) const {
  return rewrite([&](int index) -> std::optional<Expr> {
    if (code_[index].fn != Fn::input) return std::nullopt;
    return inputs[code_[index].payload];
  });
}

int Expr::append(const Instruction& instruction) {
  const auto index = static_cast<int>(std::ranges::find(code_, instruction) - code_.begin());
  if (index == count(code_)) code_.push_back(instruction);
  return index;
}

int Expr::append(const Expr& other) {
  if (code_.empty()) {
    code_ = other.code_;
    return count(code_) - 1;
  }
  std::vector<int> places;
  places.reserve(other.code_.size());
  for (Instruction instruction : other.code_) {
    for (int& arg : instruction.args) arg = arg < 0 ? arg : places[arg];
    places.push_back(append(instruction));
  }
  return places.back();
}

std::string to_string(const Expr& expr) {
  std::vector<int> uses(expr.code().size());
  for (const Instruction& instruction : expr.code()) {
    for (int i = 0; i < info(instruction.fn).arity; ++i) ++uses[instruction.args[i]];
  }
  std::string named;
  std::vector<std::string> texts;
  for (const Instruction& instruction : expr.code()) {
    const auto& [fn, dtype, args, payload] = instruction;
    std::string text;
    if (fn == Fn::input) {
      text = fmt::format("${}", payload);
    } else if (fn == Fn::constant) {
      text = is_floating(dtype) ? fmt::format("{}", instruction.number()) : std::to_string(payload);
      if (dtype != DType::float32) text += fmt::format(":{}", dtype);
    } else {
      text = fmt::format(
          "{}({})", fn == Fn::cast ? info(dtype).name : info(fn).name,
          join(std::span(args).first(info(fn).arity), [&](int arg) { return texts[arg]; }));
      if (uses[texts.size()] > 1) {
        named += fmt::format("t{} = {}; ", texts.size(), text);
        text = fmt::format("t{}", texts.size());
      }
    }
    texts.push_back(std::move(text));
  }
  return named + texts.back();
}

}  // namespace tilecast
