// The steps of a recurrent layer: products with the last state, and expressions of those.
#pragma once

#include <tilecast/layout.h>

#include <vector>

#include "expr/expr.h"
#include "kernels/kernel.h"

namespace tilecast {

/// What a step computes. Its expressions take the hidden state, the cell state, the product for
/// each gate, and then the extras. `hidden` sees the new cell state.
struct Cell {
  Expr cell = Expr::input(1, DType::float32);
  Expr hidden = Expr::input(0, DType::float32);
  /// How many of the last gates multiply the new cell state, instead of the hidden state.
  int64_t late_gates = 0;
};

/// The operands are the contiguous states [steps + 1, 2, batch, units], with the first filled in;
/// weights [gates, panels, units, 16]; and extras, which `extras` lays out as [steps, batch,
/// units]. It is one task, which shares each step among `threads`.
Kernel recurrence_kernel(const Cell& cell, const Dims& states, int64_t gates,
                         std::vector<Layout> extras, std::vector<int64_t> extra_sizes, int threads);

}  // namespace tilecast
