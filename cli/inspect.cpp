// tilecast inspect.
#include "base/json.h"
#include "base/text.h"
#include "commands.h"

namespace tilecast::cli {
namespace {

Json values_as_json(const std::vector<ModelSummary::Value>& values) {
  Json list = Json::array();
  for (const auto& [name, type, shape] : values) {
    Json axes = shape ? Json::array() : Json();
    for (const Axis& axis : shape.value_or(std::vector<Axis>())) {
      axes.push_back(axis.size >= 0      ? Json(axis.size)
                     : axis.name.empty() ? Json()
                                         : Json(axis.name));
    }
    list.push_back({{"name", name}, {"dtype", type}, {"shape", axes}});
  }
  return list;
}

Json as_json(const ModelSummary& summary) {
  return {{"format", summary.format},
          {"inputs", values_as_json(summary.inputs)},
          {"outputs", values_as_json(summary.outputs)},
          {"operators", summary.operators},
          {"unsupported", summary.unsupported}};
}

Json as_json(const PlanReport& plan) {
  Json steps = Json::array();
  for (const PlanReport::Step& step : plan.steps) {
    steps.push_back({{"kernel", step.kernel},
                     {"algorithm", step.algorithm},
                     {"nodes", step.nodes},
                     {"shape", to_json(step.layout.shape)},
                     {"strides", to_json(step.layout.strides)},
                     {"arena_offset", step.arena_offset},
                     {"bytes", step.bytes},
                     {"flops", step.flops},
                     {"tasks", step.tasks}});
  }
  return {{"steps", steps},
          {"arena_bytes", plan.arena_bytes},
          {"live_bytes", plan.live_bytes},
          {"notes", plan.notes}};
}

template <class Items, class Line = std::identity>
std::string section(std::string_view title, const Items& items, Line line = {}) {
  return fmt::format("\n{}\n  {}\n", title, items.empty() ? "none" : join(items, line, "\n  "));
}

std::string as_text(const ModelSummary& summary) {
  const auto value = [](const ModelSummary::Value& v) {
    return fmt::format("{}: {} {}", v.name, v.type, to_string(v.shape));
  };
  const auto tally = [](const auto& entry) {
    return fmt::format("{:5} {}", entry.second, entry.first);
  };
  return summary.format + "\n" + section("Inputs", summary.inputs, value) +
         section("Outputs", summary.outputs, value) +
         section("Operators", summary.operators, tally) +
         section("Unsupported", summary.unsupported);
}

std::string as_text(const PlanReport& plan) {
  const auto line = [](const PlanReport::Step& step) {
    const std::string place = step.arena_offset < 0
                                  ? "output"
                                  : fmt::format("arena {}+{}", step.arena_offset, step.bytes);
    return fmt::format("{:<15} {}, {} strides {}, {}\n      {}", step.kernel, step.algorithm,
                       step.layout.shape, step.layout.strides, place, join(step.nodes));
  };
  const std::string title =
      fmt::format("Plan: {} kernels, an arena of {} bytes for a peak of {} live", plan.steps.size(),
                  plan.arena_bytes, plan.live_bytes);
  return section(title, plan.steps, line) + section("Notes", plan.notes);
}

}  // namespace

std::string inspect_command(const Arguments& arguments) {
  const ModelSummary summary = inspect(arguments.model);
  Json json = as_json(summary);
  std::string text = as_text(summary);
  if (arguments.plan) {
    const Model model = load(arguments.model, arguments.options);
    const PlanReport plan = model.plan(make_inputs(model, arguments));
    json["plan"] = as_json(plan);
    text += as_text(plan);
  }
  return arguments.json ? to_text(json) : text;
}

}  // namespace tilecast::cli
