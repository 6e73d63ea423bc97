// What happens to the int32 sums of a product on their way out, split between the requantising
// kernel and the interpreter.
#pragma once

#include <span>

#include "kernels/expr_program.h"
#include "kernels/requantize.h"

namespace tilecast {

class IntegerEpilogue {
 public:
  /// Input 0 of `expr` is the sum, and `extras` are the layouts of the others, with the product's
  /// rows and columns as their last axes.
  IntegerEpilogue(const Expr& expr, std::span<const Layout> extras);

  int64_t scratch_bytes() const { return middle_ ? middle_->scratch_bytes() : 0; }

  /// Turns a tile of `sums`, which it may overwrite, into C. `planes` are C and then the extras.
  void finish(const Plane& sums, const Plane* planes, int64_t rows, int64_t columns,
              std::byte* scratch) const;

 private:
  int extras_;
  // The three parts, of which any may be missing.
  std::optional<Requantizer> head_;
  std::optional<ExprProgram> middle_;
  std::optional<ByteScaling> tail_;
};

}  // namespace tilecast
