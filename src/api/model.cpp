// Running a model: matching inputs by name, and checking them.
#include <algorithm>

#include "api/output_buffers.h"
#include "api/run_state.h"
#include "base/long_work.h"
#include "base/text.h"
#include "base/watch.h"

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

void check_input(const ValueInfo& expected, const Tensor& tensor, Device device) {
  check(tensor.defined(), "input \"{}\" is an undefined tensor", expected.name);
  check(device != Device::cpu || tensor.device() == device,
        "input \"{}\" is on the GPU, but the model was loaded for the CPU", expected.name);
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

Executable::Lease workspace_for(const Model::State& state, const Executable& executable,
                                const NamedTensors& inputs, RunState::Contents* carried = nullptr) {
  Executable::Lease workspace = executable.borrow();
  if (carried != nullptr) carried->enter(executable, inputs, *workspace);
  std::vector<Tensor>& slots = workspace->slots;
  const Graph& graph = executable.graph();
  for (int i = 0; i < count(graph.inputs()); ++i) {
    const Port& port = graph.inputs()[i];
    const Tensor* given = slots[i].defined() ? &slots[i] : inputs.find(port.info.name);
    if (given == nullptr && !port.fallback.defined()) {
      fail(ErrorKind::value, "input \"{}\" is missing; {}", port.info.name, describe_inputs(state));
    }
    slots[i] = given != nullptr ? *given : port.fallback;
    check_input(port.info, slots[i], executable.device());
  }
  return workspace;
}

/// The outputs stay on the GPU if an input was given there.
Device device_of_outputs(const NamedTensors& inputs) {
  for (const auto& [name, tensor] : inputs) {
    if (tensor.device() != Device::cpu) return tensor.device();
  }
  return Device::cpu;
}

NamedTensors take_outputs(const Graph& graph, Workspace& workspace, Device device,
                          const NamedTensors& buffers = {}) {
  NamedTensors outputs;
  outputs.reserve(graph.outputs().size());
  std::size_t slot = graph.inputs().size();
  for (const Port& output : graph.outputs()) {
    Tensor& value = workspace.slots[slot++];
    if (value.defined() && value.device() != device && buffers.find(output.info.name) == nullptr) {
      value = value.to(device);
    }
    if (value.defined()) outputs.emplace_back(output.info.name, std::move(value));
  }
  return outputs;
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
    PlanReport::Step& entry = report.steps.emplace_back(
        std::string(step.kernel.name), std::string(step.kernel.algorithm),
        std::vector<std::string>(), step.layout, in_arena ? plan.offsets[out.buffer] : -1,
        buffer.bytes, step.kernel.flops, step.kernel.tasks);
    for (const Source& source : executable.node(step.origin).sources) {
      entry.nodes.push_back(source.name);
    }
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
const ModelMetadata& Model::metadata() const { return state_->settings.metadata; }

NamedTensors Model::run(const NamedTensors& inputs) const {
  const Executable& executable = executable_for(*state_, inputs);
  const Executable::Lease workspace = workspace_for(*state_, executable, inputs);
  executable.run(workspace);
  return take_outputs(executable.graph(), *workspace, device_of_outputs(inputs));
}

NamedTensors run_in_order(const Model& model, std::span<const Tensor> inputs) {
  const Executable& executable = *model.state().usual;
  const std::vector<Port>& ports = executable.graph().inputs();
  check(inputs.size() == ports.size(), "{} inputs were given, but the model takes {}",
        inputs.size(), ports.size());
  const Executable::Lease workspace = executable.borrow();
  for (int i = 0; i < count(inputs); ++i)
    check_input(ports[i].info, workspace->slots[i] = inputs[i], executable.device());
  executable.run(workspace);
  return take_outputs(executable.graph(), *workspace, executable.device());
}

NamedTensors Model::run(const NamedTensors& inputs, RunState& state) const {
  return run(inputs, {.state = &state});
}

NamedTensors Model::run(const NamedTensors& inputs, const RunOptions& options) const {
  std::optional<Watch> watch;
  if (options.timeout || options.stop.stop_possible()) watch.emplace(options.timeout, options.stop);
  RunState::Contents* carried = nullptr;
  std::optional<RunState::Contents::Claim> claim;
  if (options.state != nullptr) {
    claim.emplace(carried = options.state->contents_.get());
    check(carried->model == state_, "the state was made by another model");
    for (const auto& [input, output] : carried->carried) {
      check(options.out.find(output) == nullptr,
            "output \"{}\" stays in the state, and takes no buffer", output);
    }
  }
  const Executable& executable = executable_for(*state_, inputs);
  const Executable::Lease workspace = workspace_for(*state_, executable, inputs, carried);
  if (!options.out.empty()) offer_buffers(executable, options.out, *workspace);
  executable.run(workspace);
  // An input that is also a buffer must not be left half written.
  const Watch::Pause finishing;
  fill_buffers(executable, options.out, *workspace);
  if (carried != nullptr) carried->leave(*workspace);
  return take_outputs(executable.graph(), *workspace, device_of_outputs(inputs), options.out);
}

std::vector<NamedTensors> Model::run_many(std::span<const NamedTensors> requests,
                                          const RunOptions& options) const {
  check(options.state == nullptr && options.out.empty(), "run_many takes no state and no buffers");
  const LongWork computing;
  const Watch watch(options.timeout, options.stop);
  // Beyond this, the values of a group's requests would push each other out of the last-level
  // cache.
  constexpr int64_t kGroupBytes = 8 << 20;
  std::vector<NamedTensors> results;
  while (results.size() < requests.size()) {
    const Executable& executable = executable_for(*state_, requests[results.size()]);
    std::vector<Executable::Lease> leases;
    std::vector<Workspace*> group;
    int64_t bytes = 0;
    for (const NamedTensors& inputs : requests.subspan(results.size())) {
      if (bytes >= kGroupBytes || count(group) == Executable::kWorkspacesKept ||
          &executable_for(*state_, inputs) != &executable)
        break;
      group.push_back(leases.emplace_back(workspace_for(*state_, executable, inputs)).get());
      bytes += executable.first_arena_bytes(*group.back());
    }
    executable.run(group);
    for (Workspace* workspace : group) {
      const Device device = device_of_outputs(requests[results.size()]);
      results.push_back(take_outputs(executable.graph(), *workspace, device));
    }
  }
  return results;
}

PlanReport Model::plan(const NamedTensors& inputs) const {
  const Executable& executable = executable_for(*state_, inputs);
  PlanReport result{.notes = state_->settings.notes};
  for (const auto& plan : executable.plan(*workspace_for(*state_, executable, inputs))) {
    report(executable, *plan, result);
  }
  return result;
}

}  // namespace tilecast
