// Running a model: matching inputs by name, and checking them.
#include <algorithm>

#include "api/model_state.h"
#include "base/text.h"

namespace tilecast {
namespace {

const Port* find_input(const Executable& executable, std::string_view name) {
  for (const Port& port : executable.graph().inputs()) {
    if (port.info.name == name) return &port;
  }
  return nullptr;
}

std::string describe_inputs(const Model::State& state) {
  if (state.inputs.empty()) return "the model takes no inputs";
  return "the model takes " + join(state.inputs, [](const ValueInfo& input) {
           return fmt::format("\"{}\" ({} {})", input.name, input.dtype, to_string(input.shape));
         });
}

const Executable& executable_for(const Model::State& state, const NamedTensors& inputs) {
  const Executable* chosen = state.usual.get();
  for (const auto& [name, tensor] : inputs) {
    check(inputs.find(name) == &tensor, "input \"{}\" is given twice", name);
    if (find_input(*chosen, name) != nullptr) continue;
    chosen = state.overridable.get();
    if (chosen == nullptr || find_input(*chosen, name) == nullptr) {
      fail(ErrorKind::value, "there is no input \"{}\"; {}", name, describe_inputs(state));
    }
  }
  return *chosen;
}

void check_input(const ValueInfo& expected, const Tensor& tensor) {
  check(tensor.defined(), "input \"{}\" is an undefined tensor", expected.name);
  check(tensor.dtype() == expected.dtype, "input \"{}\" is {}, but the model expects {}",
        expected.name, tensor.dtype(), expected.dtype);
  const auto fits = [](const Axis& axis, int64_t size) {
    return axis.size < 0 || axis.size == size;
  };
  if (expected.shape && !std::ranges::equal(*expected.shape, tensor.shape(), fits)) {
    fail(ErrorKind::value, "input \"{}\" has shape {}, but the model expects {}", expected.name,
         tensor.shape(), to_string(expected.shape));
  }
}

void fill_inputs(const Model::State& state, const Graph& graph, const NamedTensors& inputs,
                 std::vector<Tensor>& slots) {
  for (int i = 0; i < count(graph.inputs()); ++i) {
    const Port& port = graph.inputs()[i];
    const Tensor* given = inputs.find(port.info.name);
    if (given == nullptr && !port.fallback.defined()) {
      fail(ErrorKind::value, "input \"{}\" is missing; {}", port.info.name, describe_inputs(state));
    }
    slots[i] = given != nullptr ? *given : port.fallback;
    check_input(port.info, slots[i]);
  }
}

void report(const Executable& executable, const Plan& plan, PlanReport& report) {
  report.arena_bytes = std::max(report.arena_bytes, plan.arena.bytes);
  report.live_bytes = std::max(report.live_bytes, plan.arena.live_bytes);
  for (const auto& [node, reason] : plan.notes) {
    report.notes.emplace_back(
        error_in(executable.node(node), {ErrorKind::value, std::string(reason)}).what());
  }
  for (const Step& step : plan.steps) {
    const Access& out = step.operands[0];
    const Buffer& buffer = plan.buffers[out.buffer];
    const bool in_arena = buffer.kind == Buffer::Kind::temporary;
    PlanReport::Step& entry =
        report.steps.emplace_back(std::string(step.kernel.name), std::vector<std::string>(),
                                  step.layout, in_arena ? plan.offsets[out.buffer] : -1,
                                  buffer.bytes, step.kernel.flops, step.kernel.tasks);
    for (const Source& source : executable.node(step.origin).sources)
      entry.nodes.push_back(source.name);
  }
}

}  // namespace

const Tensor* NamedTensors::find(std::string_view name) const {
  const auto found = std::ranges::find(*this, name, &value_type::first);
  return found != end() ? &found->second : nullptr;
}

const Tensor& NamedTensors::at(std::string_view name) const {
  if (const Tensor* found = find(name)) return *found;
  fail(ErrorKind::value, "there is no tensor \"{}\", only {}", name,
       join(*this, [](const value_type& entry) { return in_quotes(entry.first); }));
}

const std::vector<ValueInfo>& Model::inputs() const { return state_->inputs; }
const std::vector<ValueInfo>& Model::outputs() const { return state_->outputs; }
int Model::threads() const { return state_->usual->graph().threads(); }

NamedTensors Model::run(const NamedTensors& inputs) const {
  const Executable& executable = executable_for(*state_, inputs);
  NamedTensors outputs;
  executable.with_workspace([&](Executable::Workspace& workspace) {
    fill_inputs(*state_, executable.graph(), inputs, workspace.slots);
    executable.run(workspace);
    outputs.reserve(state_->outputs.size());
    std::size_t slot = executable.graph().inputs().size();
    for (const ValueInfo& output : state_->outputs) {
      outputs.emplace_back(output.name, std::move(workspace.slots[slot++]));
    }
  });
  return outputs;
}

PlanReport Model::plan(const NamedTensors& inputs) const {
  const Executable& executable = executable_for(*state_, inputs);
  PlanReport result{.notes = state_->settings.notes};
  executable.with_workspace([&](Executable::Workspace& workspace) {
    fill_inputs(*state_, executable.graph(), inputs, workspace.slots);
    for (const auto& plan : executable.plan(workspace)) report(executable, *plan, result);
  });
  return result;
}

}  // namespace tilecast
