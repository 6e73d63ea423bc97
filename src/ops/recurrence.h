// One direction of a recurrent layer.
#pragma once

#include "kernels/recurrence.h"
#include "ops/op.h"

namespace tilecast {

/// Inputs: the first hidden and cell states [2, batch, units]; weights [gates, units, units] that
/// multiply a state from the right; and extras that broadcast to [steps, batch, units], the first
/// of which has all the steps. Gives the states before the first step and after each,
/// [steps + 1, 2, batch, units].
struct Recur {
  static constexpr std::string_view kName = "Recur";
  Cell cell;
  bool packed = false;  ///< Whether the weights are in panels.

  void attributes(Attributes& visit) {
    visit("cell", cell.cell);
    visit("hidden", cell.hidden);
    visit("late_gates", cell.late_gates);
    visit("packed", packed);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
  std::optional<Packing> pack(const Inference& in) const;
};

}  // namespace tilecast
