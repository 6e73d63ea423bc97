// The interpreter of element expressions. It runs one step at a time over a tile that stays in L1.
#pragma once

#include <vector>

#include "expr/expr.h"
#include "kernels/expr_steps.h"
#include "kernels/kernel.h"
#include "kernels/tile_compiler.h"
#include "layout/strided_loop.h"

namespace tilecast {

class ExprProgram {
 public:
  explicit ExprProgram(const Expr& expr);

  int64_t scratch_bytes() const;
  /// Roughly how many simple steps it costs.
  int64_t cost() const { return cost_; }

  /// `planes[0]` is the output and `planes[1 + i]` input i. The output may be the very plane of an
  /// input with elements of its size.
  void run(const Plane* planes, int64_t rows, int64_t columns, std::byte* scratch) const;

  /// Lets `function`, which is compiled for these `uniform` inputs, run the tiles that have them.
  /// The output may then overlap no input.
  void use(TileFunction function, std::uint32_t uniform);

 private:
  friend class ExprCompiler;

  enum class Place : std::uint8_t { none, operand, constant, tile };
  struct Slot {
    Place place = Place::none;
    int index = 0;
    int size = 0;  ///< Of an element.
  };
  struct Step {
    StepFunction function;
    Slot out;
    std::array<Slot, kStepInputs> in;
  };

  void run_tile(const Plane* planes, int64_t rows, int64_t columns, std::byte* scratch) const;

  std::vector<Step> steps_;
  std::vector<Slot> operands_;  // The output, and then the inputs that are read.
  std::vector<int64_t> constants_;
  int tiles_ = 0;
  int64_t cost_ = 0;
  TileFunction compiled_;
  std::uint32_t uniform_ = 0;
};

/// `layouts` holds the output's and then each input's, all of one shape, and `dtypes` likewise.
Kernel elementwise_kernel(const Expr& expr, std::span<const Layout> layouts,
                          std::span<const DType> dtypes, const Tiling& tiling = {},
                          TileCompiler compiler = nullptr);

}  // namespace tilecast
