// Values that a model's runs pass on to each other.
#include "api/run_state.h"

#include <tilecast/creation.h>

#include <algorithm>

#include "base/text.h"
#include "layout/axes.h"
#include "ops/cache.h"

namespace tilecast {
namespace {

const ValueInfo& named(const std::vector<ValueInfo>& values, const std::string& name,
                       std::string_view kind) {
  const auto found = std::ranges::find(values, name, &ValueInfo::name);
  if (found == values.end()) {
    fail(ErrorKind::value, "there is no {} \"{}\" to carry, only {}", kind, name,
         join(values, [](const ValueInfo& value) { return in_quotes(value.name); }));
  }
  return *found;
}

int number_of(const std::vector<Port>& ports, const std::string& name) {
  const auto found =
      std::ranges::find(ports, name, [](const Port& port) { return port.info.name; });
  return static_cast<int>(found - ports.begin());
}

/// The size that a given input has on an axis of this name.
std::optional<int64_t> size_named(const std::string& name, const Graph& graph,
                                  const NamedTensors& inputs) {
  for (const auto [input, axis] : graph.symbols()) {
    const ValueInfo& info = graph.inputs()[input].info;
    const Tensor* given = (*info.shape)[axis].name == name ? inputs.find(info.name) : nullptr;
    if (!name.empty() && given != nullptr && axis < given->dim()) return given->size(axis);
  }
  return std::nullopt;
}

/// Zeros, and none along the axis that grows. The other dynamic axes are the batch.
Tensor first_value(const Executable& executable, const Carry& carry, const NamedTensors& inputs) {
  const Graph& graph = executable.graph();
  const ValueInfo& past = graph.inputs()[carry.input].info;
  const ValueInfo& present = graph.outputs()[carry.output - graph.inputs().size()].info;
  const auto require = [&](bool known) {
    check(known, "the first shape of \"{}\" ({}) is not known; give it as an input once", past.name,
          to_string(past.shape));
  };
  require(past.shape.has_value());
  const int rank = count(*past.shape);
  const int growing =
      carry.extender < 0 ? -1
                         : normalize_axis(*extended_axis(executable.node(carry.extender).op), rank);
  Dims shape;
  for (const auto& [size, name] : *past.shape) {
    const int axis = shape.size();
    const bool renamed = growing < 0 && !name.empty() && present.shape &&
                         axis < count(*present.shape) && (*present.shape)[axis].name != name;
    std::optional<int64_t> found = size >= 0         ? size
                                   : axis == growing ? 0
                                                     : size_named(name, graph, inputs);
    if (!found && renamed) found = 0;
    if (!found && growing >= 0 && !inputs.empty() && inputs[0].second.dim() > 0) {
      found = inputs[0].second.size(0);
    }
    require(found.has_value());
    shape.push_back(found.value_or(0));
  }
  return zeros(shape, past.dtype);
}

}  // namespace

RunState::Contents::Claim::Claim(Contents* contents) : contents_(contents) {
  check(contents != nullptr, "the state has been moved from");
  check(!contents->busy.exchange(true), "the state is in use by another thread");
}

void RunState::Contents::enter(const Executable& chosen, const NamedTensors& inputs,
                               Workspace& workspace) {
  const Graph& graph = chosen.graph();
  if (executable != &chosen) {
    plans.clear();
    carries.clear();
    for (const auto& [input, output] : carried) {
      carries.push_back(find_carry(chosen.staged(), number_of(graph.inputs(), input),
                                   count(graph.inputs()) + number_of(graph.outputs(), output)));
    }
    while (plans.size() < chosen.staged().stages.size()) plans.emplace_back(carries);
    executable = &chosen;
  }
  workspace.rolling = plans;
  for (int i = 0; i < count(carries); ++i) {
    const Tensor* given = inputs.find(graph.inputs()[carries[i].input].info.name);
    // A run writes into a cache, so that cannot be the caller's.
    workspace.slots[carries[i].input] = given != nullptr ? given->clone(MemoryFormat::contiguous)
                                        : values.empty() ? first_value(chosen, carries[i], inputs)
                                                         : values[i];
  }
}

void RunState::Contents::leave(Workspace& workspace) {
  values.resize(carries.size());
  for (int i = 0; i < count(carries); ++i) {
    values[i] = std::exchange(workspace.slots[carries[i].output], {});
  }
}

RunState::RunState(std::unique_ptr<Contents> contents) : contents_(std::move(contents)) {}
RunState::RunState(RunState&&) noexcept = default;
RunState& RunState::operator=(RunState&&) noexcept = default;
RunState::~RunState() = default;

NamedTensors RunState::values() const {
  const Contents::Claim claim(contents_.get());
  NamedTensors copies;
  for (auto name = contents_->carried.begin(); const Tensor& value : contents_->values) {
    copies.emplace_back((name++)->first, value.clone(MemoryFormat::contiguous).cpu());
    // Waits for a stream's copy, since later runs write to the cache without telling its storage.
    copies.back().second.data_ptr();
  }
  return copies;
}

void RunState::reset() {
  const Contents::Claim claim(contents_.get());
  contents_->values.clear();
}

RunState Model::state(const std::map<std::string, std::string>& carried) const {
  for (const auto& [input, output] : carried) {
    const ValueInfo& past = named(inputs(), input, "input");
    const ValueInfo& present = named(outputs(), output, "output");
    check(past.dtype == present.dtype, "input \"{}\" is {}, but output \"{}\" is {}", input,
          past.dtype, output, present.dtype);
    check(std::ranges::count(carried, output, [](const auto& pair) { return pair.second; }) == 1,
          "output \"{}\" is carried to more than one input", output);
  }
  auto contents = std::make_unique<RunState::Contents>();
  contents->model = state_;
  contents->carried = carried;
  return RunState(std::move(contents));
}

}  // namespace tilecast
