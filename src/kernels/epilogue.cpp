// What happens to a product on its way out, split between registers and the interpreter.
#include "kernels/epilogue.h"

#include <algorithm>
#include <cmath>

namespace tilecast {

int product_in(std::span<const Instruction> code) {
  const auto is_product = [](const Instruction& step) {
    return step.fn == Fn::input && step.payload == 0;
  };
  return static_cast<int>(std::ranges::find_if(code, is_product) - code.begin());
}

int sole_user(std::span<const Instruction> code, int value) {
  int user = -1;
  for (int i = value + 1; i < count(code); ++i) {
    const auto uses = std::ranges::count(code[i].args, value);
    if (uses == 0) continue;
    if (uses > 1 || user >= 0) return -1;
    user = i;
  }
  return user;
}

Epilogue::Epilogue(const Expr& expr, std::span<const Layout> extras)
    : sizes_(extras.size()), result_size_(size_of(expr.dtype())) {
  const std::span<const Instruction> code = expr.code();
  for (const auto& [fn, dtype, args, payload] : code) {
    if (fn == Fn::input && payload > 0) sizes_[payload - 1] = size_of(dtype);
  }
  int value = product_in(code);
  if (code[value].dtype == DType::int32) {
    integer_.emplace(expr, extras);
    return;
  }
  for (int user = sole_user(code, value); user >= 0; user = sole_user(code, value)) {
    const auto& [fn, dtype, args, payload] = code[user];
    if (info(fn).arity != 2 || !take(fn, code[args[0] + args[1] - value], extras)) break;
    value = user;
  }
  if (value == count(code) - 1) return;
  const Expr rest = expr.rewrite(
      [&](int index) { return index == value ? std::optional(no_epilogue()) : std::nullopt; });
  reads_extras_late_ = std::ranges::count(rest.code(), Fn::input, &Instruction::fn) > 1;
  rest_.emplace(rest);
}

/// Takes "result = fn(result, other)" into the registers if it fits there: sums first, then a
/// lower bound, then an upper one.
bool Epilogue::take(Fn fn, const Instruction& other, std::span<const Layout> extras) {
  if (fn == Fn::add && other.fn == Fn::input && !clamps_ && addend_count_ < count(addends_) &&
      extras[other.payload - 1].strides.back() == 1) {
    addends_[addend_count_++] = static_cast<int>(other.payload);
    return true;
  }
  if (other.fn != Fn::constant || std::isnan(other.number())) return false;
  const auto bound = static_cast<float>(other.number());
  if (fn == Fn::max && !clamps_) {
    low_ = bound;
  } else if (fn == Fn::min) {
    high_ = std::min(high_, bound);
  } else {
    return false;
  }
  clamps_ = true;
  return true;
}

}  // namespace tilecast
