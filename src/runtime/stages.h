// A compiled graph, cut wherever a shape depends on data. Each stage is planned by itself.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace tilecast {

/// Values travel between stages in numbered slots: first the graph's inputs, then its outputs,
/// then whatever else crosses a cut.
struct Stage {
  struct Transfer {
    int node;
    int slot;
    bool sets_shape = false;  ///< Its value, not only its layout, is then part of the plan's key.
  };

  std::vector<int> nodes;
  std::vector<Transfer> inputs;
  std::vector<Transfer> outputs;
};

/// The graph by node number, as planning reads it.
struct StagedGraph {
  struct Entry {
    const Node* node;
    std::vector<int> inputs;
    Dims wish;        ///< The memory order that its users would like; empty for any.
    int concat = -1;  ///< The first concatenation that it is a piece of.
  };

  std::vector<Entry> entries;
  std::vector<Stage> stages;
  int slots = 0;

  explicit StagedGraph(const Graph& graph);
};

}  // namespace tilecast
