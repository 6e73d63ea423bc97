// Running plans: one alone, or several of one graph in step with each other.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/rolling_plan.h"

namespace tilecast {

class DeviceExecutor;

/// What a call works in. It is reused, so that a warm call allocates nothing but its outputs.
struct Workspace {
  /// A step that runs beside others, and the number of its first task among all of theirs.
  struct Share {
    const Workspace* owner;
    int64_t step;
  };

  Device device = Device::cpu;
  std::vector<Tensor> slots;  ///< The graph's inputs, then its outputs, then inner values.
  /// Unless empty: by slot, the caller's contiguous tensor for an output, or an undefined one.
  std::vector<Tensor> targets;
  std::vector<int64_t> key;
  std::span<RollingPlan> rolling;     ///< Unless empty, the caller's own plan for each stage.
  std::shared_ptr<const Plan> plan;   ///< Of the stage that is running.
  std::vector<std::byte*> addresses;  ///< Of its buffers.
  int next_round = 0;
  std::vector<Share> shares;
  std::shared_ptr<DeviceExecutor> on_device;  ///< It has an arena of its own.
  std::byte* base = nullptr;                  ///< Of the arena that is in use.

  /// Allocates the stage's outputs, and finds the address of every buffer.
  void bind(const Stage& stage, std::byte* arena);
};

/// Runs each workspace's plan. The steps for one node go together for all of them, so that its
/// weights are fetched once and small steps keep every thread busy.
void execute(const StagedGraph& graph, std::span<Workspace* const> workspaces, int threads);

}  // namespace tilecast
