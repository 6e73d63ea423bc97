// Building a loop in a flat graph.
#include "graph/loop.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "layout/axes.h"
#include "ops/control.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

/// Makes `form` allow for `next`, and says whether it did not yet.
bool widen(Carried& form, const Node& carried, const Node& next) {
  if (carried.rank() < 0) return false;
  if (carried.rank() != next.rank()) return std::exchange(form.keeps_rank, false);
  const int before = form.changing.size();
  for (int axis = 0; axis < carried.rank(); ++axis) {
    if (!form.changing.contains(axis) && carried.shape()[axis] != next.shape()[axis]) {
      form.changing.push_back(axis);
    }
  }
  return form.changing.size() > before;
}

/// Moves what is the same in every iteration before the loop.
void hoist_invariants(Graph& graph, Node* start) {
  std::unordered_set<const Node*> inside{start};
  std::list<Node>& nodes = graph.nodes();
  for (auto next = std::next(graph.place_of(start)); next != nodes.end();) {
    const auto node = next++;
    if (node->op.as<LoopStart>() != nullptr ||
        std::ranges::any_of(node->inputs, [&](const Node* x) { return inside.contains(x); })) {
      inside.insert(&*node);
    } else {
      nodes.splice(graph.place_of(start), nodes, node);
    }
  }
}

/// Keeps rewrites from fusing work that is done before the loop into work that repeats.
void guard_invariants(Graph& graph, Node* start) {
  std::unordered_set<const Node*> inside{start};
  std::unordered_map<Node*, Node*> guards;
  for (auto node = std::next(graph.place_of(start)); node != graph.nodes().end(); ++node) {
    inside.insert(&*node);
    if (node->op.as<Carried>() != nullptr) continue;
    for (int i = 0; i < count(node->inputs); ++i) {
      Node* input = node->inputs[i];
      if (inside.contains(input) || !input->op || !is_floating(input->dtype())) continue;
      Node*& guard = guards[input];
      if (guard == nullptr) {
        graph.set_cursor(&*node, start->sources);
        guard = graph.add(After{}, {input, start});
      }
      Graph::set_input(&*node, i, guard);
    }
  }
  graph.set_cursor(nullptr, start->sources);
}

/// What no iterations make of `piece`. Sizes that only an iteration would tell are 0.
Term nothing_like(const Term& piece) {
  std::vector<Dim> sizes{0};
  for (int axis = 1; axis < piece->rank(); ++axis) {
    sizes.push_back(piece->shape()[axis].evaluable() ? piece->shape()[axis] : 0);
  }
  return piece.like(0).expand({Term(piece.graph(), Builder(piece.graph()).list(sizes))});
}

/// The first carried value is the iteration's number.
class LoopBuilder {
 public:
  LoopBuilder(const Term& entered, std::optional<Term> trips, std::vector<Term> initial)
      : entered_(entered), trips_(trips), initial_(std::move(initial)) {
    Graph& graph = entered.graph();
    initial_.insert(initial_.begin(), Term(graph, Builder(graph).scalar(0, DType::int64)));
    for (int i = 0; i < count(initial_); ++i) forms_.push_back({.number = i});
  }

  /// Nothing if the body changes a size that was taken to be fixed.
  std::optional<LoopValues> attempt(FunctionRef<LoopValues(Iteration&)> body) {
    Graph& graph = entered_.graph();
    Node* start = graph.add(LoopStart{.number = count(graph.nodes())}, {});
    std::vector<Term> carried;
    carried.reserve(initial_.size());
    for (const Term& first : initial_) {
      carried.push_back(first.with(forms_[carried.size()], {start}));
    }
    Iteration iteration{entered_, carried[0], {carried.begin() + 1, carried.end()}};
    LoopValues made = body(iteration);
    check(made.carried.size() == iteration.carried.size(), "{} values are carried in, but {} out",
          iteration.carried.size(), made.carried.size());
    made.carried.insert(made.carried.begin(), iteration.index + 1);

    bool widened = false;
    std::vector<Node*> links{start};
    for (int i = 0; i < count(carried); ++i) {
      widened |= widen(forms_[i], *carried[i], *made.carried[i]);
      links.insert(links.end(), {carried[i], made.carried[i]});
    }
    if (widened) return std::nullopt;
    Term goes_on = trips_ ? made.carried[0] < *trips_ : entered_.like(1);
    if (iteration.goes_on) goes_on = goes_on & iteration.goes_on->reshape({});
    // Tied to the start, it has no value in a run that does not need the loop.
    Node* end = goes_on.with(After{}, {start}).with(LoopEnd{}, links);
    hoist_invariants(graph, start);
    guard_invariants(graph, start);
    return results(made, end);
  }

  /// Takes no size to be fixed, and says whether any was.
  bool forget_sizes() {
    bool any = false;
    for (int i = 0; i < count(forms_); ++i) {
      const Dims all = iota(std::max(initial_[i]->rank(), 0));
      any |= std::exchange(forms_[i].changing, all).size() < all.size();
    }
    return any;
  }

 private:
  LoopValues results(const LoopValues& made, Node* end) const {
    LoopValues last;
    for (int i = 1; i < count(initial_); ++i) {
      last.carried.push_back(choose(entered_, made.carried[i].with(After{}, {end}), initial_[i]));
    }
    for (const Term& piece : made.pieces) {
      last.pieces.push_back(choose(entered_, piece.with(Collected{}, {end}), nothing_like(piece)));
    }
    return last;
  }

  Term entered_;
  std::optional<Term> trips_;
  std::vector<Term> initial_;
  std::vector<Carried> forms_;
};

}  // namespace

Term choose(const Term& condition, Node* yes, Node* no) {
  if (condition->is_constant() && condition->fact.constant.numel() == 1) {
    return {condition.graph(), to_integers(condition->fact.constant)[0] != 0 ? yes : no};
  }
  return condition.with(Choose{}, {yes, no});
}

LoopValues add_loop(Graph& graph, Node* trips, Node* condition, const std::vector<Term>& initial,
                    FunctionRef<LoopValues(Iteration&)> body) {
  Term entered(graph, Builder(graph).scalar(1, DType::boolean));
  std::optional<Term> most;
  if (trips != nullptr) {
    most = Term(graph, trips).reshape({});
    entered = 0 < *most;
  }
  if (condition != nullptr) entered = entered & Term(graph, condition).reshape({});
  LoopBuilder builder(entered, most, initial);
  while (true) {
    try {
      if (std::optional<LoopValues> results = builder.attempt(body)) return *results;
    } catch (const Error&) {
      // A branch that the first iteration skips may not suit the sizes that it starts with.
      if (!builder.forget_sizes()) throw;
    }
  }
}

}  // namespace tilecast
