// What kernels ask of a compiler that turns element expressions into machine code.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "kernels/expr_steps.h"
#include "kernels/reduce.h"

namespace tilecast {

/// An expression over a tile whose rows are contiguous and hold at least kStepBlock elements.
struct TileJob {
  /// What becomes of the values, besides or instead of being stored.
  enum class Totals : std::uint8_t { none, of_rows, of_columns };

  Expr expr;
  std::uint32_t uniform = 0;  ///< Bit i says that one value of input i stands for a whole row.
  bool stores = true;
  Totals totals = Totals::none;
  Reduction reduction = Reduction::sum;
};

/// The operands are the output, which overlaps no other, and then the inputs.
using TileFunction =
    std::function<void(const StepOperand* operands, int64_t rows, int64_t columns, void* totals)>;

/// Gives one function for each job, or an empty one where the interpreter is the better.
using TileCompiler = std::vector<TileFunction> (*)(std::span<const TileJob> jobs);

}  // namespace tilecast
