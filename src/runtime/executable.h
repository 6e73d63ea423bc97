// A compiled graph that plans each shape on arrival and runs it.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "base/memory.h"
#include "ops/blaze.h"
#include "runtime/plan.h"

namespace tilecast {

/// Any number of threads may run it at once.
class Executable {
 public:
  /// Takes the graph as it is. Nothing may change it afterwards.
  explicit Executable(std::unique_ptr<const Graph> graph, const Algorithms& algorithms = {});

  /// Plans for contiguous inputs of these shapes, and keeps the plan for good. Not while it runs.
  void prepare(std::span<const Dims> shapes);

  /// No other in the process has had it.
  int id() const { return id_; }
  const Graph& graph() const { return *graph_; }
  const Node& node(int number) const { return *staged_.entries[number].node; }

  /// What a call works in. It is reused, so that a warm call allocates nothing but its outputs.
  struct Workspace {
    std::vector<Tensor> slots;  ///< The graph's inputs, then its outputs, then inner values.
    std::vector<int64_t> key;
    std::vector<std::byte*> addresses;
    Block arena;
    int64_t arena_bytes = 0;
  };

  /// Calls `use` with a workspace whose slots are empty.
  void with_workspace(FunctionRef<void(Workspace&)> use) const;

  /// Fills the output slots from the input slots, which must fit the graph's inputs.
  void run(Workspace& workspace) const;
  /// The plans for the input slots. It runs only the stages that later shapes depend on.
  std::vector<std::shared_ptr<const Plan>> plan(Workspace& workspace) const;

 private:
  std::shared_ptr<const Plan> find_plan(int stage, Workspace& workspace) const;
  void execute(const Stage& stage, const Plan& plan, Workspace& workspace) const;

  static inline std::atomic<int> made_ = 0;
  int id_ = made_++;
  std::unique_ptr<const Graph> graph_;
  StagedGraph staged_;
  Algorithms algorithms_;
  std::map<std::vector<int64_t>, std::shared_ptr<const Plan>> prepared_;
  mutable BlazeCache<Plan> plans_;
  mutable std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace tilecast
