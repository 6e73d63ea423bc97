// Expressions from instructions.
#include "expr/rebuild.h"

#include <vector>

namespace tilecast {

Expr rebuild(std::span<const Instruction> code, bool widens) {
  std::vector<Expr> values;
  for (const auto& [fn, given, args, payload] : code) {
    const DType dtype = widens && is_half(given) ? DType::float32 : given;
    std::vector<Expr> operands;
    for (const int arg : std::span(args).first(info(fn).arity)) operands.push_back(values[arg]);
    values.push_back(fn == Fn::input      ? Expr::input(static_cast<int>(payload), dtype)
                     : fn == Fn::constant ? Expr::integer(dtype, payload)
                     : fn == Fn::cast     ? operands[0].cast(dtype)
                                          : Expr::apply(fn, operands));
  }
  return values.back();
}

}  // namespace tilecast
