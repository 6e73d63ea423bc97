// Running plans: one alone, or several of one graph in step with each other.
#include "runtime/executor.h"

#include <algorithm>
#include <limits>

#include "base/sanitizer.h"
#include "base/threads.h"
#include "base/trace.h"
#include "tensor/storage.h"

namespace tilecast {
namespace {

using Share = Workspace::Share;

std::byte* address_of(const Tensor& tensor) {
  return static_cast<std::byte*>(const_cast<void*>(tensor.data_ptr()));
}

/// Calls `run(step, addresses, scratch)`, and says of an error which nodes it arose in.
void run_share(const StagedGraph& graph, const Share& share, const auto& run) {
  const Workspace& owner = *share.owner;
  const Step& step = owner.plan->steps[share.step];
  try {
    run(step, owner.addresses, owner.base + owner.plan->scratch[share.step]);
  } catch (const Error& error) {
    throw error_in(*graph.entries[step.origin].node, error);
  }
}

void run_shares(const StagedGraph& graph, std::span<const Share> shares, int threads) {
  // A profile times each kernel by itself.
  if (shares.size() == 1 || tracing()) {
    for (const Share& share : shares) {
      run_share(graph, share, [&](const Step& step, const auto& addresses, std::byte* scratch) {
        step.run(addresses, scratch, threads);
      });
    }
    return;
  }
  int64_t turns = 0;
  for (const Share& share : shares) {
    run_share(graph, share, [&](const Step& step, const auto& /*addresses*/, std::byte* scratch) {
      step.reset_scratch(scratch, threads);
      turns = std::max(turns, step.kernel.tasks);
    });
  }
  // In a turn each kernel gets as far as the others, so products find their weights still in L2.
  parallel_for(threads, turns * count(shares), [&](int64_t task, int worker) {
    const Share& share = shares[task % count(shares)];
    const int64_t turn = task / count(shares);
    run_share(graph, share, [&](const Step& step, const auto& addresses, std::byte* scratch) {
      const int64_t own = ceil_div(turn * step.kernel.tasks, turns);
      if (own == ceil_div((turn + 1) * step.kernel.tasks, turns)) return;
      // There is scratch for each thread or for each task, whichever are fewer.
      const int64_t slot = step.kernel.tasks < threads ? own : worker;
      step.kernel.run({step.locate(addresses).data(), scratch + slot * step.scratch_stride(), own});
    });
  });
}

/// Leaves the steps nothing of their arenas but what is their own.
void guard_arenas(std::span<const Share> shares, int threads) {
  for (const Share& share : shares) poison(share.owner->base, share.owner->plan->arena.bytes);
  for (const Share& share : shares) {
    const Workspace& owner = *share.owner;
    owner.plan->steps[share.step].unpoison(owner.plan->buffers, owner.addresses,
                                           owner.base + owner.plan->scratch[share.step], threads);
  }
}

constexpr int kFinished = std::numeric_limits<int>::max();

/// The node that the workspace's next step is for.
int next_origin(const Workspace* workspace) {
  const Plan& plan = *workspace->plan;
  if (workspace->next_round == count(plan.rounds)) return kFinished;
  return plan.steps[plan.rounds[workspace->next_round].begin].origin;
}

}  // namespace

void Workspace::bind(const Stage& stage, std::byte* arena) {
  base = arena;
  next_round = 0;
  addresses.resize(plan->buffers.size());
  for (int i = 0; i < count(addresses); ++i) {
    const Buffer& buffer = plan->buffers[i];
    addresses[i] =
        buffer.kind == Buffer::Kind::constant ? address_of(buffer.value) : base + plan->offsets[i];
  }
  for (int i = 0; i < count(stage.inputs); ++i) {
    addresses[i] = address_of(slots[stage.inputs[i].slot]);
  }
  for (int i = 0; i < count(stage.outputs); ++i) {
    const auto& [buffer, dtype, layout, host] = plan->outputs[i];
    const int slot = stage.outputs[i].slot;
    if (!targets.empty() && targets[slot].defined() && targets[slot].shape() == layout.shape) {
      slots[slot] = targets[slot];
    } else {
      slots[slot] = {
          host >= 0 ? slots[host].storage() : Storage::fresh(plan->buffers[buffer].bytes), dtype,
          layout};
    }
    addresses[buffer] = address_of(slots[slot]);
  }
}

void execute(const StagedGraph& graph, std::span<Workspace* const> workspaces, int threads) {
  std::vector<Share>& shares = workspaces.front()->shares;
  while (true) {
    const int origin = next_origin(std::ranges::min(workspaces, {}, next_origin));
    if (origin == kFinished) return;
    shares.clear();
    for (Workspace* workspace : workspaces) {
      if (next_origin(workspace) != origin) continue;
      const Range round = workspace->plan->rounds[workspace->next_round++];
      for (int64_t step = round.begin; step < round.end; ++step) {
        shares.push_back({workspace, step});
      }
    }
    if (kAddressSanitizer) guard_arenas(shares, threads);
    run_shares(graph, shares, threads);
  }
}

}  // namespace tilecast
