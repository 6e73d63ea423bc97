// Running plans on the accelerator: from one arena, and from the second run on as one replay.
#pragma once

#include <map>

#include "base/device_memory.h"
#include "runtime/executor.h"

namespace tilecast {

/// A replay has its addresses built in, so a stage's inputs and outputs pass through the arena too.
class DeviceExecutor {
 public:
  /// Runs the workspace's plan. The stage's inputs are dense, and may lie on either device.
  void run(const StagedGraph& graph, const Stage& stage, Workspace& workspace);

 private:
  struct Replay {
    std::weak_ptr<const Plan> plan;
    std::vector<int64_t> offsets;  ///< In the arena, of each buffer that is no constant.
    int64_t bytes = 0;
    int runs = 0;
    std::function<Accelerator::Launches> launch;
    std::optional<FaultRecord> fault;
    StreamHandle stream;  ///< The last that its constants were readied for.
  };

  Replay& replay_of(const Stage& stage, const Workspace& workspace);
  void bind(Replay& replay, Workspace& workspace);
  /// Whether it ran, and met no fault.
  static bool try_replay(Replay& replay, const Workspace& workspace);

  std::shared_ptr<Storage> arena_;
  std::map<const Plan*, Replay> replays_;
};

}  // namespace tilecast
