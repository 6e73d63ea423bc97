// Building a loop in a flat graph.
#pragma once

#include <optional>
#include <vector>

#include "graph/term.h"

namespace tilecast {

struct LoopValues {
  std::vector<Term> carried;
  std::vector<Term> pieces;  ///< Those of all iterations are joined along axis 0.
};

struct Iteration {
  Term entered;  ///< Whether the loop runs at all.
  Term index;
  std::vector<Term> carried;
  /// The body may set this to end the loop after the iteration, by being false.
  std::optional<Term> goes_on;
};

/// Adds a loop at the end of `graph`, and returns the last carried values and the joined pieces.
/// It runs at most `trips` times, and only if `condition` is true; either may be null. `body` is
/// called again whenever it turns out to change a size that it was told to be fixed.
LoopValues add_loop(Graph& graph, Node* trips, Node* condition, const std::vector<Term>& initial,
                    FunctionRef<LoopValues(Iteration&)> body);

/// `yes` or `no`, of which only the chosen one is computed.
Term choose(const Term& condition, Node* yes, Node* no);

}  // namespace tilecast
