// Schedules that are set by hand: from their directives to what the kernels follow.
#pragma once

#include <limits>

#include "dsl/term.h"
#include "ops/fold.h"

namespace tilecast::dsl {

struct Directive {
  enum class Kind : std::uint8_t { split, reorder, parallel, vectorize, double_buffer };

  Kind kind;
  Terms loops;  ///< For a split: the loop, and then the new outer and inner ones.
  int64_t factor = 0;
};

struct StageSchedule {
  Term stage;
  std::vector<Directive> directives;
};

/// The axes that the formula of `stage` reduces over, outermost first.
Terms reduce_axes(const Term& stage);

/// A stage's loops. It starts with those of its own axes, and then those that it reduces over.
class LoopNest {
 public:
  /// Throws for a schedule that cannot be followed.
  explicit LoopNest(const StageSchedule& schedule);

  /// An operator that passes the stage's values on, and takes in the work that makes them.
  Fold as_fold() const;
  /// For the matrix engine, where the stage is a product with these axes.
  Tiling of_product(const TermNode* rows, const TermNode* columns) const;

 private:
  struct Loop {
    Term name;
    Term axis;
    int64_t step = 1;
    int64_t span = std::numeric_limits<int64_t>::max();  ///< All its steps together, at most.
    bool parallel = false;
    bool vector = false;
  };

  std::vector<Loop>::iterator find(const Term& name);
  void split(const Directive& directive);
  void reorder(const Terms& names);
  void check_order() const;
  /// With the loops for which `place(axis)` is not 0.
  Tiling tiling(FunctionRef<int64_t(const Term&)> place) const;

  Term stage_;
  std::vector<Loop> loops_;
  int64_t prefetch_ = -1;
};

}  // namespace tilecast::dsl
