// A compiled graph that plans each shape on arrival and runs it.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "ops/blaze.h"
#include "ops/derived.h"
#include "runtime/arena_pool.h"
#include "runtime/executor.h"

namespace tilecast {

/// Any number of threads may run it at once.
class Executable {
 public:
  /// Takes the graph as it is. Nothing may change it afterwards. Without `arenas` it has a pool of
  /// its own.
  explicit Executable(std::unique_ptr<const Graph> graph, const Algorithms& algorithms = {},
                      Device device = Device::cpu, std::shared_ptr<ArenaPool> arenas = nullptr);

  /// Plans for contiguous inputs of these shapes, and keeps the plan for good. Not while it runs.
  void prepare(std::span<const Dims> shapes);

  /// No other in the process has had it.
  int id() const { return id_; }
  /// Where it runs, unless a workspace is told otherwise.
  Device device() const { return device_; }
  const Graph& graph() const { return *graph_; }
  const StagedGraph& staged() const { return staged_; }
  const Node& node(int number) const { return *staged_.entries[number].node; }

  struct GiveBack {
    const Executable* owner;
    void operator()(Workspace* workspace) const;
  };
  using Lease = std::unique_ptr<Workspace, GiveBack>;
  /// How many workspaces are kept. More callers than this at once make theirs afresh.
  static constexpr int kWorkspacesKept = 16;

  /// A workspace whose slots are empty.
  Lease borrow() const;

  /// Fills the output slots of each workspace from its input slots, which must fit the graph's
  /// inputs. It waits for its turn in the pool, and is LongWork unless it is brief.
  void run(std::span<Workspace* const> workspaces) const;
  void run(const Lease& workspace) const { run(std::array{workspace.get()}); }
  /// The size of the first stage's arena for the input slots.
  int64_t first_arena_bytes(Workspace& workspace) const {
    return find_plan(0, workspace)->arena.bytes;
  }
  /// The plans for the input slots, and for a loop's first iteration. It runs all stages but the
  /// last.
  std::vector<std::shared_ptr<const Plan>> plan(Workspace& workspace) const;

 private:
  class Turn;

  Schedule new_schedule(const Algorithms& algorithms, Device device) const;
  std::shared_ptr<const Plan> find_plan(int stage, Workspace& workspace) const;
  void run_on_device(int stage, Workspace& workspace) const;
  void run_stage(int stage, std::span<Workspace* const> workspaces, Turn& turn) const;

  static inline std::atomic<int> made_ = 0;
  int id_ = made_++;
  std::unique_ptr<const Graph> graph_;
  StagedGraph staged_;
  Algorithms algorithms_;
  Device device_;
  std::shared_ptr<ArenaPool> arenas_;
  std::map<std::vector<int64_t>, std::shared_ptr<const Plan>> prepared_;
  mutable DerivedWeights derived_;
  mutable BlazeCache<Plan> plans_;
  mutable std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace tilecast
