// Reductions along lines and the element work around them, as passes over a few lines at a time.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "expr/expr.h"
#include "kernels/reduce.h"

namespace tilecast {

/// Expressions over lines of elements. Input kFirstTotal + s of one is the result of stage s.
struct FoldFormula {
  static constexpr int kMostInputs = 10;
  static constexpr int kMostStages = 4;
  static constexpr int kFirstTotal = 16;

  /// It accumulates in the compute type, and gives the dtype of its expression.
  struct Stage {
    Expr expr = Expr::input(0, DType::float32);
    Reduction reduction = Reduction::sum;
    bool averages = false;

    friend bool operator==(const Stage&, const Stage&) = default;
  };

  std::vector<Stage> stages;
  Expr result = Expr::input(0, DType::float32);
};

/// Whether it has a function that takes a polynomial.
bool is_costly(const Expr& expr);

/// An expression whose input i is what `reads[i]` numbered before.
struct Compacted {
  explicit Compacted(const Expr& sparse);

  std::vector<int> reads;
  Expr expr;
};

struct FoldPasses {
  /// The first ones are the formula's inputs, and the others lie in scratch.
  struct Value {
    DType dtype;
    bool varies;  ///< Along a line.
  };

  struct Pass {
    Compacted code;  ///< It reads values.
    bool varies;     ///< Whether it runs for each element, and not once for each line.
    int writes;      ///< The value that it stores, or kOutput or kNothing.
    int total = kNothing;
    Reduction reduction = Reduction::sum;
  };
  static constexpr int kOutput = -1;
  static constexpr int kNothing = -2;

  std::vector<Value> values;
  std::vector<Pass> passes;
};

/// Computes once for each line what does not vary along it. `may_keep` lets a costly stage keep
/// its elements for later ones. `depth` is the length of a line.
FoldPasses plan_fold(const FoldFormula& formula, std::span<const FoldPasses::Value> inputs,
                     std::int64_t depth, bool output_varies, bool may_keep);

}  // namespace tilecast
