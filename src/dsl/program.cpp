// A graph that is compiled to be called like an eager operator.
#include "dsl/program.h"

#include <algorithm>

#include "base/text.h"
#include "dsl/jit.h"
#include "dsl/tracer.h"
#include "passes/passes.h"
#include "profiler/machine.h"
#include "profiler/wording.h"
#include "tensor/storage.h"

namespace tilecast::dsl {
namespace {

void use_jit(Graph& graph) {
  for (Node& node : graph.nodes()) {
    Fold fold;
    if (const auto* map = node.op.as<Elementwise>()) {
      fold.result = map->expr;
    } else if (const auto* given = node.op.as<Fold>()) {
      fold = *given;
    } else {
      continue;
    }
    fold.compiler = compile_tiles;
    node.op = fold;
  }
}

std::unique_ptr<Graph> compiled(std::unique_ptr<Graph> graph, bool jit,
                                std::vector<std::string> disabled) {
  if (jit) {
    expect_compiler();
    disabled.insert(disabled.end(), {"layer_norm", "rms_norm", "softmax"});
  }
  graph->erase_all_unused();
  optimize(*graph, disabled);
  pack_weights(*graph);
  if (jit) use_jit(*graph);
  return graph;
}

std::unique_ptr<Graph> graph_of(const Definition& definition, int threads) {
  auto graph = std::make_unique<Graph>(threads);
  std::vector<Node*> inputs;
  for (const Term& input : definition.inputs) {
    std::vector<Axis> axes;
    for (const Term& size : input->shape) {
      axes.push_back({size->kind == Kind::constant ? size->value.as<int64_t>() : -1});
    }
    inputs.push_back(graph->add_input({input->name, input->dtype, axes}));
  }
  int output = 0;
  for (Node* node : lower(definition, *graph, inputs, Setting::alone)) {
    graph->add_output({definition.outputs[output++]->name}, node);
  }
  return graph;
}

Dims shape_of(const Term& tensor, const Sizes& sizes) {
  Dims shape;
  for (const Term& size : tensor->shape) shape.push_back(evaluate(size, sizes).value());
  return shape;
}

struct Floor {
  double compute_ms, memory_ms;
  MemoryLevel level;

  double ms() const { return std::max(compute_ms, memory_ms); }
};

/// For calls that follow each other, so that the operands lie where they fit.
Floor floor_of(const Step& step, int threads) {
  const MachineLimits limits = machine_limits(threads);
  const MemoryLevel level = level_holding(step.traffic.bytes, threads);
  const bool wide = step.kernel.compute && size_of(*step.kernel.compute) == 8;
  const double gflops = wide ? limits.float64_gflops : limits.float32_gflops;
  return {static_cast<double>(step.kernel.flops) / gflops / 1e6,
          static_cast<double>(step.traffic.bytes) / limits.gb_per_s[static_cast<int>(level)] / 1e6,
          level};
}

std::string describe(const Step& step, const Node& node, int threads) {
  const Kernel& kernel = step.kernel;
  const auto name = [](const Source& source) { return escaped(source.name); };
  std::string text =
      fmt::format("{}{} -> {}{}{}\n", kernel.name, kernel.algorithm == "jit" ? " (jit)" : "",
                  step.layout.shape, node.sources.empty() ? "" : " for ", join(node.sources, name));
  if (!step.copy_cause.empty()) text += fmt::format("  because {}\n", step.copy_cause);
  if (kernel.loops) text += fmt::format("  {}\n", kernel.loops());
  const Floor floor = floor_of(step, threads);
  return text + fmt::format("  {} task{}, {:.3g} MFLOP, {}; floor {}, set by {}\n", kernel.tasks,
                            kernel.tasks == 1 ? "" : "s", static_cast<double>(kernel.flops) / 1e6,
                            byte_size(step.traffic.bytes), duration(floor.ms()),
                            floor.compute_ms >= floor.memory_ms
                                ? "arithmetic"
                                : to_string(floor.level) + " bandwidth");
}

}  // namespace

Program::Program(std::unique_ptr<Graph> graph, bool jit, std::vector<std::string> disabled)
    : executable_(
          std::make_shared<Executable>(compiled(std::move(graph), jit, std::move(disabled)))) {}

Executable::Lease Program::workspace(std::span<const Tensor> inputs) const {
  Executable::Lease lease = executable_->borrow();
  std::ranges::copy(inputs, lease->slots.begin());
  for (const Tensor& input : inputs) lease->device = std::max(lease->device, input.device());
  return lease;
}

std::vector<Tensor> Program::run(std::span<const Tensor> inputs) const {
  const Executable::Lease lease = workspace(inputs);
  executable_->run(lease);
  const auto outputs = lease->slots.begin() + count(inputs);
  return {outputs, outputs + count(executable_->graph().outputs())};
}

std::vector<std::shared_ptr<const Plan>> Program::plans(std::span<const Tensor> inputs) const {
  const Executable::Lease lease = workspace(inputs);
  return executable_->plan(*lease);
}

std::string Program::explain(std::span<const Tensor> inputs) const {
  const int threads = executable_->graph().threads();
  std::string text;
  for (const std::shared_ptr<const Plan>& plan : plans(inputs)) {
    for (const Step& step : plan->steps) {
      text += describe(step, executable_->node(step.origin), threads);
    }
    for (const auto& [node, reason] : plan->notes) text += fmt::format("note: {}\n", reason);
  }
  return text + fmt::format("floor {} on {} thread{}", duration(floor_ms(inputs)), threads,
                            threads == 1 ? "" : "s");
}

double Program::floor_ms(std::span<const Tensor> inputs) const {
  double total = 0;
  for (const std::shared_ptr<const Plan>& plan : plans(inputs)) {
    for (const Step& step : plan->steps)
      total += floor_of(step, executable_->graph().threads()).ms();
  }
  return total;
}

Operator::Operator(Definition definition, bool jit, int threads)
    : definition_(std::move(definition)), program_(graph_of(definition_, threads), jit) {}

Sizes Operator::sizes_of(std::span<const Tensor> inputs) const {
  std::vector<Fact> facts;
  std::vector<const Fact*> pointers;
  facts.reserve(inputs.size());
  pointers.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    pointers.push_back(&facts.emplace_back(input.dtype(), to_shape(input.shape())));
  }
  return bind_sizes(definition_.inputs, pointers).sizes;
}

std::vector<Tensor> Operator::run(std::span<const Tensor> inputs) const {
  const Sizes sizes = sizes_of(inputs);
  Tracer* tracer = Tracer::current();
  if (tracer == nullptr) return program_.run(inputs);
  std::vector<Fact> likes;
  for (const Term& output : definition_.outputs) {
    likes.push_back({output->dtype, to_shape(shape_of(output, sizes))});
  }
  return tracer->call(definition_, inputs, likes);
}

std::vector<Tensor> Operator::stand_ins(const Sizes& sizes) const {
  std::vector<Tensor> inputs;
  for (const Term& input : definition_.inputs) {
    inputs.emplace_back(nullptr, input->dtype, Layout::dense(shape_of(input, sizes)));
  }
  return inputs;
}

}  // namespace tilecast::dsl
