// A compiled graph, cut wherever a shape or a branch depends on data, and around each loop. Each
// stage is planned by itself.
#pragma once

#include <optional>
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

  /// From slot to slot.
  struct Move {
    int from;
    int to;
  };
  /// How the last stage of a loop goes on.
  struct Repeat {
    int node;
    int condition;  ///< The slot that says whether to run the loop again.
    int first_stage;
    std::vector<Move> collects;  ///< What is joined over all iterations.
  };

  std::vector<int> nodes;
  std::vector<Transfer> inputs;
  std::vector<Transfer> outputs;
  std::vector<Move> carries;  ///< Into the iteration that follows, if one does.
  std::optional<Repeat> repeat;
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
  int first_inner_slot = 0;
  bool has_choices = false;
  bool has_loops = false;

  explicit StagedGraph(const Graph& graph);
};

}  // namespace tilecast
