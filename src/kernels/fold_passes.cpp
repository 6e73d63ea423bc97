// Reductions along lines and the element work around them, as passes over a few lines at a time.
#include "kernels/fold_passes.h"

#include <algorithm>

#include "base/visit_dtype.h"
#include "expr/formulas.h"

namespace tilecast {
namespace {

using Visit = FunctionRef<Expr(const Expr& part, std::span<const Expr> args)>;

/// Builds `expr` anew from its leaves up, with `visit` of each part in that part's place.
Expr rebuild(const Expr& expr, Visit visit) {
  std::vector<Expr> parts;
  for (const auto& [fn, dtype, operands, payload] : expr.code()) {
    std::vector<Expr> args;
    while (count(args) < info(fn).arity) args.push_back(parts[operands[args.size()]]);
    parts.push_back(visit(fn == Fn::input      ? Expr::input(static_cast<int>(payload), dtype)
                          : fn == Fn::constant ? Expr::integer(dtype, payload)
                          : fn == Fn::cast     ? args[0].cast(dtype)
                                               : Expr::apply(fn, args),
                          args));
  }
  return parts.back();
}

bool reads_any(const Expr& expr, const auto& test) {
  return std::ranges::any_of(expr.code(), [&](const Instruction& step) {
    return step.fn == Fn::input && test(static_cast<int>(step.payload));
  });
}

/// Two products, which take a third of the time. The first keeps the reciprocal in range.
Expr times_reciprocal(const Expr& x, const Expr& divisor) {
  const Expr size = Expr::apply(Fn::abs, {divisor});
  const Expr scale = select(less(size, x.like(0x1p-100)), x.like(0x1p32),
                            select(less(x.like(0x1p100), size), x.like(0x1p-32), x.like(1)));
  return x * scale * reciprocal(divisor * scale);
}

class Planner {
 public:
  explicit Planner(std::span<const FoldPasses::Value> inputs) {
    plan_.values.assign(inputs.begin(), inputs.end());
  }

  FoldPasses plan(const FoldFormula& formula, int64_t depth, bool output_varies, bool may_keep) {
    std::vector<Expr> exprs;
    for (const FoldFormula::Stage& stage : formula.stages) {
      exprs.push_back(bind(stage.expr));
      add_total(stage, depth);
    }
    exprs.push_back(bind(formula.result));
    for (int s = 0; s < count(formula.stages); ++s) {
      const Expr& expr = exprs[s];
      const int kept = may_keep ? keep(expr, std::span(exprs).subspan(s + 1)) : kNothing;
      may_keep = may_keep && kept == kNothing;
      plan_.passes.push_back({hoisted(expr.cast(compute_dtype(expr.dtype()))), true, kept,
                              totals_[s], formula.stages[s].reduction});
    }
    plan_.passes.push_back({output_varies ? hoisted(exprs.back()) : Compacted(exprs.back()),
                            output_varies, FoldPasses::kOutput});
    return std::move(plan_);
  }

 private:
  static constexpr int kNothing = FoldPasses::kNothing;

  int add_value(DType dtype, bool varies) {
    plan_.values.push_back({dtype, varies});
    return count(plan_.values) - 1;
  }

  bool varies(const Expr& expr) const {
    return reads_any(expr, [&](int value) { return plan_.values[value].varies; });
  }

  void add_total(const FoldFormula::Stage& stage, int64_t depth) {
    const DType wide = compute_dtype(stage.expr.dtype());
    const Expr total = Expr::input(totals_.emplace_back(add_value(wide, false)), wide);
    const Expr share = stage.averages ? total / total.like(static_cast<double>(depth)) : total;
    results_.push_back(share.cast(stage.expr.dtype()));
    if (stage.reduction == Reduction::sum && is_floating(wide)) sums_.push_back(totals_.back());
  }

  /// Puts the stages' results in their places. Only a divisor that a sum has already rounded may
  /// give way to its reciprocal.
  Expr bind(const Expr& expr) const {
    return rebuild(expr, [&](const Expr& part, std::span<const Expr> args) {
      const Instruction& last = part.result();
      if (last.fn == Fn::input && last.payload >= FoldFormula::kFirstTotal) {
        return results_[last.payload - FoldFormula::kFirstTotal];
      }
      const bool by_sum =
          last.fn == Fn::div && last.dtype == DType::float32 && varies(args[0]) &&
          !varies(args[1]) &&
          reads_any(args[1], [&](int value) { return std::ranges::contains(sums_, value); });
      return by_sum ? times_reciprocal(args[0], args[1]) : part;
    });
  }

  /// Has the `later` expressions read the elements of `expr`, if they compute them again.
  int keep(const Expr& expr, std::span<Expr> later) {
    if (!is_costly(expr) || !varies(expr)) return kNothing;
    const DType wide = compute_dtype(expr.dtype());
    const Expr same = rebuild(expr, [](const Expr& part, std::span<const Expr>) { return part; });
    int kept = kNothing;
    for (Expr& user : later) {
      user = rebuild(user, [&](const Expr& part, std::span<const Expr>) {
        if (part != same) return part;
        if (kept == kNothing) kept = add_value(wide, true);
        return Expr::input(kept, wide).cast(expr.dtype());
      });
    }
    return kept;
  }

  /// `expr`, with passes of their own for the largest parts that do not vary.
  Compacted hoisted(const Expr& expr) {
    std::vector<Expr> parts;
    rebuild(expr,
            [&](const Expr& part, std::span<const Expr>) { return parts.emplace_back(part); });
    int room = kMaxOperands - 1 - count(Compacted(expr).reads);
    return Compacted(expr.rewrite([&](int index) -> std::optional<Expr> {
      const Expr& part = parts[index];
      const bool reads = reads_any(part, [](int) { return true; });
      if (part.code().size() == 1 || !reads || varies(part) || room-- <= 0) return std::nullopt;
      auto known = std::ranges::find(lines_, part, &std::pair<Expr, int>::first);
      if (known == lines_.end()) {
        known = lines_.insert(known, {part, add_value(part.dtype(), false)});
        plan_.passes.push_back({Compacted(part), false, known->second});
      }
      return Expr::input(known->second, part.dtype());
    }));
  }

  FoldPasses plan_;
  std::vector<int> totals_, sums_;
  std::vector<Expr> results_;
  std::vector<std::pair<Expr, int>> lines_;
};

}  // namespace

bool is_costly(const Expr& expr) {
  return std::ranges::any_of(expr.code(), [](const Instruction& step) {
    return is_floating(step.dtype) && step.fn >= Fn::exp;
  });
}

Compacted::Compacted(const Expr& sparse)
    : expr(sparse.rewrite([&](int index) -> std::optional<Expr> {
        const Instruction& step = sparse.code()[index];
        if (step.fn != Fn::input) return std::nullopt;
        reads.push_back(static_cast<int>(step.payload));
        return Expr::input(count(reads) - 1, step.dtype);
      })) {}

FoldPasses plan_fold(const FoldFormula& formula, std::span<const FoldPasses::Value> inputs,
                     int64_t depth, bool output_varies, bool may_keep) {
  return Planner(inputs).plan(formula, depth, output_varies, may_keep);
}

}  // namespace tilecast
