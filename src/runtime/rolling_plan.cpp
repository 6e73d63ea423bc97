// The plan of a caller whose shapes change a little from each run to the next, as in decoding.
//
// An operator that is prepared again takes over the steps and the buffers that it had. If it needs
// more or fewer of either, the whole stage is planned anew.
#include "runtime/rolling_plan.h"

#include <algorithm>

#include "base/trace.h"
#include "ops/cache.h"
#include "ops/control.h"
#include "runtime/control.h"
#include "runtime/placement.h"

namespace tilecast {
namespace {

/// Whether the two steps touch the same buffers in the same way.
bool same_accesses(const Step& a, const Step& b) {
  return a.reusable == b.reusable &&
         std::ranges::equal(a.operands, b.operands, {}, &Access::buffer, &Access::buffer);
}

bool outgrows(int64_t bytes, int64_t old) { return bytes > (old > 0 ? with_room(old) : 0); }

/// The node that travels in `slot`, among the inputs or the outputs of any stage; or -1.
int node_in(const StagedGraph& graph, std::vector<Stage::Transfer> Stage::* list, int slot) {
  for (const Stage& stage : graph.stages) {
    const auto found = std::ranges::find(stage.*list, slot, &Stage::Transfer::slot);
    if (found != (stage.*list).end()) return found->node;
  }
  return -1;
}

int find_extender(const StagedGraph& graph, int past, int present) {
  const StagedGraph::Entry& entry = graph.entries[present];
  const Op& op = entry.node->op;
  if (!op || !extended_axis(op) || entry.inputs[0] != past) return -1;
  // WriteCache may write over what another reader expects to find.
  const bool shared = graph.entries[past].node->users.size() > 1;
  return shared && op.as<WriteCache>() != nullptr ? -1 : present;
}

}  // namespace

class RollingPlan::Reviser : Planner {
 public:
  Reviser(const StagedGraph& graph, const Stage& stage, std::span<const Tensor> slots,
          std::vector<std::optional<int64_t>> dims, const Schedule& empty,
          std::span<const Carry> carries)
      : Planner(graph, dims, empty, carries),
        stage_(stage),
        values_(std::move(dims)),
        plan_(std::make_shared<Plan>(plan(stage, slots))),
        changed_(graph.entries.size()) {
    for (int number = 0; number < count(graph.entries); ++number) {
      const Node& node = *graph.entries[number].node;
      if (is_defined(number) && is_needed(number) && !node.op && node.fact.elements) {
        computed_.push_back(number);
      }
    }
    for (const Carry& carry : carries) {
      if (carry.extender >= 0) extenders_.push_back(carry.extender);
    }
    place();
  }

  std::shared_ptr<const Plan> current() const { return plan_; }

  /// If it returns false or throws, nothing of this may be used again.
  bool revise(std::span<const Tensor> slots, std::vector<std::optional<int64_t>> dims,
              const Schedule& empty) {
    if (needed_nodes(graph_, stage_, slots, dims) != needed_) return false;
    schedule_ = empty;
    schedule_.buffers() = std::move(plan_->buffers);
    slots_ = slots;
    moves_ = false;
    for (const Plan::Output& output : plan_->outputs) {
      if (output.host < 0) schedule_.buffers()[output.buffer].kind = Buffer::Kind::temporary;
    }
    changed_.assign(changed_.size(), false);
    take_inputs();
    take_dims(std::move(dims));
    if (!revise_nodes() || !revise_outputs()) return false;
    plan_->buffers = std::move(schedule_.buffers());
    if (moves_) place();
    return true;
  }

 private:
  void place() {
    const int threads = schedule_.threads();
    plan_->rounds = find_rounds(plan_->steps, threads > 1 && schedule_.algorithms().parallel_steps);
    place_buffers(*plan_, threads, true);
  }

  void take_inputs() {
    for (const auto& [node, slot, sets_shape] : stage_.inputs) {
      Operand input = operand(node);
      const Layout layout{slots_[slot].shape(), slots_[slot].strides()};
      changed_[node] = sets_shape || layout != input.layout;
      if (sets_shape) schedule_.buffers()[input.buffer].value = slots_[slot];
      define(node, input.with(layout));
    }
  }

  void take_dims(std::vector<std::optional<int64_t>> dims) {
    const std::vector<std::optional<int64_t>> old = std::exchange(values_, std::move(dims));
    dims_ = values_;
    const auto differs = [&](Dim dim) {
      return !dim.known() && old[dim.value()] != dims_[dim.value()];
    };
    for (const int number : computed_) {
      const Node& node = *graph_.entries[number].node;
      if (std::ranges::none_of(*node.fact.elements, differs)) continue;
      changed_[number] = true;
      schedule_.buffers()[operand(number).buffer].value = computed_value(node);
    }
  }

  bool revise_nodes() {
    // Whether a cache fits its storage does not show in its layout.
    for (const int number : extenders_) changed_[number] = true;
    for (const int number : stage_.nodes) {
      if (!is_needed(number)) continue;
      const auto is_changed = [&](int node) { return changed_[node]; };
      if (!changed_[number] && std::ranges::none_of(graph_.entries[number].inputs, is_changed)) {
        continue;
      }
      const Made old = made_[number];
      Operand result = prepare(number);
      const Made fresh = std::exchange(made_[number], old);
      if (!take_over(old, fresh)) return false;
      result.buffer = renumbered(result.buffer, old, fresh);
      const Operand& before = operand(number);
      // An operator may have read the value of a view of a constant.
      changed_[number] = result.buffer != before.buffer || result.layout != before.layout ||
                         schedule_.buffers()[result.buffer].value.defined();
      define(number, result);
    }
    return true;
  }

  bool revise_outputs() {
    const Made old = made_for_outputs_;
    std::vector<Plan::Output> outputs = hand_over(stage_);
    const Made fresh = std::exchange(made_for_outputs_, old);
    if (!take_over(old, fresh)) return false;
    for (int i = 0; i < count(outputs); ++i) {
      outputs[i].buffer = renumbered(outputs[i].buffer, old, fresh);
      moves_ = moves_ || outputs[i].buffer != plan_->outputs[i].buffer;
    }
    plan_->outputs = std::move(outputs);
    return true;
  }

  static int renumbered(int buffer, const Made& old, const Made& fresh) {
    const int64_t shift =
        buffer >= fresh.buffers.begin ? old.buffers.begin - fresh.buffers.begin : 0;
    return static_cast<int>(buffer + shift);
  }

  /// Moves what has just been made into the places of `old`, if it fits.
  bool take_over(const Made& old, const Made& fresh) {
    if (fresh.steps.size() != old.steps.size() || fresh.buffers.size() != old.buffers.size()) {
      return false;
    }
    std::vector<Buffer>& buffers = schedule_.buffers();
    for (int64_t i = 0; i < old.buffers.size(); ++i) {
      Buffer& place = buffers[old.buffers.begin + i];
      Buffer& buffer = buffers[fresh.buffers.begin + i];
      moves_ = moves_ || outgrows(buffer.bytes, place.bytes);
      place = std::move(buffer);
    }
    if (old.buffers.size() > 0) {
      buffers.erase(buffers.begin() + fresh.buffers.begin, buffers.end());
      for (Operand& room : rooms_) room.buffer = renumbered(room.buffer, old, fresh);
    }
    for (int64_t i = 0; i < old.steps.size(); ++i) {
      Step& place = plan_->steps[old.steps.begin + i];
      Step& step = schedule_.steps()[i];
      for (Access& access : step.operands) access.buffer = renumbered(access.buffer, old, fresh);
      for (int& buffer : step.reusable) buffer = renumbered(buffer, old, fresh);
      const int threads = schedule_.threads();
      moves_ = moves_ || !same_accesses(step, place) ||
               outgrows(step.scratch_bytes(threads), place.scratch_bytes(threads));
      place = std::move(step);
    }
    schedule_.steps().clear();
    return true;
  }

  const Stage& stage_;
  std::vector<std::optional<int64_t>> values_;  // Of the scalar program.
  std::shared_ptr<Plan> plan_;
  std::vector<bool> changed_;  // By node.
  std::vector<int> computed_, extenders_;
  bool moves_ = false;  // Whether the values need new places in the arena.
};

Carry find_carry(const StagedGraph& graph, int input, int output) {
  const int past = node_in(graph, &Stage::inputs, input);
  const int present = node_in(graph, &Stage::outputs, output);
  const StagedGraph::Entry& entry = graph.entries[present];
  if (entry.node->op.as<Choose>() == nullptr) {
    return {input, output, find_extender(graph, past, present)};
  }
  // A decoder that serves both its first step and the later ones extends in one branch.
  return {input, output,
          std::max(find_extender(graph, past, entry.inputs[1]),
                   find_extender(graph, past, entry.inputs[2]))};
}

RollingPlan::RollingPlan(std::span<const Carry> carries) : carries_(carries) {}
RollingPlan::RollingPlan(RollingPlan&&) noexcept = default;
RollingPlan::~RollingPlan() = default;

std::shared_ptr<const Plan> RollingPlan::fit(const StagedGraph& graph, const Stage& stage,
                                             std::span<const Tensor> slots,
                                             std::vector<std::optional<int64_t>> dims,
                                             const Schedule& empty) {
  std::unique_ptr<Reviser> reviser = std::move(reviser_);
  const bool revised = reviser && reviser->revise(slots, dims, empty);
  if (tracing()) trace_cache_lookup(revised);
  reviser_ = revised
                 ? std::move(reviser)
                 : std::make_unique<Reviser>(graph, stage, slots, std::move(dims), empty, carries_);
  return reviser_->current();
}

}  // namespace tilecast
