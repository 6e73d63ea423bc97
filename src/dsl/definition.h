// An operator as the DSL defines it, and its way into a graph.
#pragma once

#include "dsl/loops.h"
#include "graph/graph.h"

namespace tilecast::dsl {

struct Definition {
  Terms inputs, outputs;
  std::vector<StageSchedule> schedules;
};

struct Binding {
  Sizes sizes;
  /// For each input, 1 if its shape is the one that it was declared with.
  std::vector<Dim> agreements;
};

/// Reads the named sizes off the inputs. Throws where a dtype or a shape is proved not to fit.
Binding bind_sizes(const Terms& placeholders, std::span<const Fact* const> inputs);

/// What the graph is for.
enum class Setting : std::uint8_t {
  /// Its caller checks each call's shapes, and nodes are named after stages.
  alone,
  /// Plans check the shapes, and with them the indices that cannot be proved to stay inside.
  model,
};

/// Adds the nodes that compute the outputs.
std::vector<Node*> lower(const Definition& definition, Graph& graph, std::span<Node* const> inputs,
                         Setting setting);

}  // namespace tilecast::dsl
