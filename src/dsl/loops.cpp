// Schedules that are set by hand: from their directives to what the kernels follow.
#include "dsl/loops.h"

#include <algorithm>
#include <functional>
#include <ranges>

#include "base/text.h"

namespace tilecast::dsl {

Terms reduce_axes(const Term& stage) {
  Terms axes;
  const Terms terms = reachable(stage->args, false);
  for (const Term& term : terms | std::views::reverse) {
    for (const Term& axis : term->axes) {
      if (term->kind == Kind::reduce && !std::ranges::contains(axes, axis)) axes.push_back(axis);
    }
  }
  return axes;
}

LoopNest::LoopNest(const StageSchedule& schedule) : stage_(schedule.stage) {
  for (const Term& axis : stage_->axes) loops_.push_back({axis, axis});
  for (const Term& axis : reduce_axes(stage_)) loops_.push_back({axis, axis});
  for (const Directive& directive : schedule.directives) {
    switch (directive.kind) {
      case Directive::Kind::split: split(directive); break;
      case Directive::Kind::reorder: reorder(directive.loops); break;
      case Directive::Kind::parallel: find(directive.loops.at(0))->parallel = true; break;
      case Directive::Kind::vectorize: find(directive.loops.at(0))->vector = true; break;
      case Directive::Kind::double_buffer: prefetch_ = directive.factor != 0 ? 1 : 0; break;
    }
  }
  check_order();
  // Not stable_partition, within which Clang finds a deprecated call in libstdc++ 12.
  std::vector<Loop> vectors;
  std::ranges::copy_if(loops_, std::back_inserter(vectors), &Loop::vector);
  std::erase_if(loops_, std::mem_fn(&Loop::vector));
  loops_.append_range(vectors);
}

std::vector<LoopNest::Loop>::iterator LoopNest::find(const Term& name) {
  const auto found = std::ranges::find(loops_, name, &Loop::name);
  if (found != loops_.end()) return found;
  fail(ErrorKind::value, "{} is not one of its loops, which are [{}]", to_string(name),
       join(loops_, [](const Loop& loop) { return loop.name->name; }));
}

void LoopNest::split(const Directive& directive) {
  constexpr int64_t kLongestStep = int64_t{1} << 40;
  const auto place = find(directive.loops.at(0));
  Loop inner = *place;
  check(0 < directive.factor && directive.factor <= kLongestStep / inner.step,
        "{} cannot be split by {}", inner.name->name, directive.factor);
  const int64_t step = std::min(inner.step * directive.factor, inner.span);
  *place = {directive.loops.at(1), inner.axis, step, inner.span, inner.parallel};
  inner.span = step;
  inner.name = directive.loops.at(2);
  inner.parallel = false;
  loops_.insert(place + 1, inner);
}

void LoopNest::reorder(const Terms& names) {
  std::vector<Loop> moved;
  for (const Term& name : names) {
    check(std::ranges::count(names, name) == 1, "reorder names {} twice", name->name);
    moved.push_back(*find(name));
  }
  auto next = moved.begin();
  for (Loop& loop : loops_) {
    if (std::ranges::contains(names, loop.name)) loop = *next++;
  }
}

void LoopNest::check_order() const {
  check(count(loops_) <= kMaxRank, "it has {} loops, but may have {} at most", loops_.size(),
        kMaxRank);
  check(std::ranges::count(loops_, true, &Loop::vector) <= 1, "only one loop can be vectorised");
  for (auto loop = loops_.begin(); loop != loops_.end(); ++loop) {
    const std::string& name = loop->name->name;
    check(!loop->parallel || !loop->axis->reduces,
          "{} cannot be parallel, since the stage reduces over it", name);
    check(!loop->vector || loop->step == 1, "{} cannot be vectorised, since it steps by {}", name,
          loop->step);
    for (const Loop& inner : std::span(loop + 1, loops_.end())) {
      check(inner.axis != loop->axis || inner.step <= loop->step,
            "{} cannot be outside {}, whose steps it divides", name, inner.name->name);
    }
  }
}

Tiling LoopNest::tiling(FunctionRef<int64_t(const Term&)> place) const {
  Tiling tiling{.prefetch = prefetch_};
  for (const Loop& loop : loops_) {
    const int64_t axis = place(loop.axis);
    if (axis == 0) continue;
    if (loop.parallel) tiling.parallel = tiling.axes.size();
    tiling.axes.push_back(axis);
    tiling.steps.push_back(loop.step);
  }
  return tiling;
}

Fold LoopNest::as_fold() const {
  Fold fold;
  fold.result = Expr::input(0, stage_->dtype);
  fold.tiling = tiling(
      [&](const Term& axis) { return std::ranges::find(stage_->axes, axis) - stage_->axes.end(); });
  for (const Loop& loop : loops_) {
    const bool last = &loop == &loops_.back();
    if (loop.axis->reduces && loop.step > 1) fold.stretch = loop.step;
    if (loop.axis->reduces ? !last : loop.vector) fold.vectors = Fold::Vectors::last_loop;
    if (loop.axis->reduces && last) {
      fold.vectors = loop.vector ? Fold::Vectors::lines : Fold::Vectors::automatic;
    }
  }
  return fold;
}

Tiling LoopNest::of_product(const TermNode* rows, const TermNode* columns) const {
  const Loop& last = loops_.back();
  check(!last.vector || last.axis.get() == columns,
        "{} cannot be vectorised, since the matrix engine's vectors run along {}", last.name->name,
        columns->name);
  return tiling([&](const Term& axis) {
    return axis->reduces ? -3 : axis.get() == rows ? -2 : axis.get() == columns ? -1 : 0;
  });
}

}  // namespace tilecast::dsl
