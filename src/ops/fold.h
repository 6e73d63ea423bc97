// Reductions along one axis, fused with the element work before, between and after them.
#pragma once

#include "kernels/fold.h"
#include "ops/elementwise.h"

namespace tilecast {

/// It equals Elementwise for each expression, and Reduce with its axis kept for each stage. With
/// no stages it is an Elementwise that can follow a tiling, and be compiled.
struct Fold : FoldFormula {
  static constexpr std::string_view kName = "Fold";
  /// What vectors run along. `last_loop` is that of the tiling.
  enum class Vectors : std::uint8_t { automatic, lines, last_loop };

  int64_t axis = -1;       ///< Counted from the end.
  bool keeps_axis = true;  ///< If not, the result may not vary along it.
  Tiling tiling;           ///< Its axes are the result's.
  Vectors vectors = Vectors::automatic;
  int64_t stretch = 0;              ///< As in FoldWork.
  TileCompiler compiler = nullptr;  ///< Files never hold it.

  bool is_scheduled() const {
    return !tiling.empty() || vectors != Vectors::automatic || stretch != 0;
  }

  void attributes(Attributes& visit);
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
  Dims wish(int input, int rank, const Dims& order) const {
    return stages.empty() ? Elementwise::wish(input, rank, order) : Dims{};
  }
};

}  // namespace tilecast
