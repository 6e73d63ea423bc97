// tilecast compare.
#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "api/model_state.h"
#include "base/json.h"
#include "base/text.h"
#include "profiler/columns.h"
#include "profiler/wording.h"
#include "progress.h"
#include "tensor/values.h"

namespace tilecast::cli {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kDriftStatus = 2;

struct Difference {
  std::string name;
  std::vector<Source> nodes;  ///< Whose work the kernel that makes the value does.
  bool is_output = false;
  double error = 0;  ///< The L2 norm of the difference over that of the reference.
  double largest = 0;
  std::string mismatch;  ///< What no tolerance excuses.

  bool within(double tolerance) const { return mismatch.empty() && error <= tolerance; }
};

/// Equal infinities and NaNs agree, and count towards neither norm.
void compare_floats(std::span<const double> actual, std::span<const double> expected,
                    Difference& d) {
  // The squares of float64 values need the wider exponent.
  long double apart = 0;
  long double whole = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double a = actual[i];
    const double b = expected[i];
    if (std::isfinite(a) && std::isfinite(b)) {
      apart += static_cast<long double>(a - b) * (a - b);
      whole += static_cast<long double>(b) * b;
      d.largest = std::max(d.largest, std::abs(a - b));
    } else if (a != b && !(std::isnan(a) && std::isnan(b)) && d.mismatch.empty()) {
      d.mismatch = fmt::format("element {} is {:.6g}, not {:.6g}", i, a, b);
    }
  }
  d.error = apart == 0 ? 0 : whole == 0 ? kInfinity : static_cast<double>(std::sqrt(apart / whole));
}

/// A reference may hold floats of any width, such as float64 for a float32 value.
void compare(const Tensor& actual, const Tensor& expected, Difference& d) {
  if (actual.shape() != expected.shape() ||
      is_floating(actual.dtype()) != is_floating(expected.dtype())) {
    d.mismatch = fmt::format("it is {} {}, not {} {}", actual.dtype(), actual.shape(),
                             expected.dtype(), expected.shape());
  } else if (is_floating(actual.dtype())) {
    compare_floats(to_doubles(actual), to_doubles(expected), d);
  } else {
    const std::vector<int64_t> ours = to_integers(actual);
    const std::vector<int64_t> theirs = to_integers(expected);
    if (const auto [a, b] = std::ranges::mismatch(ours, theirs); a != ours.end()) {
      d.mismatch = fmt::format("element {} is {}, not {}", a - ours.begin(), *a, *b);
    }
  }
}

/// The named values that the model's kernels really compute, and its outputs, in running order.
/// Asking for these, unlike for those that were fused away, leaves the fusions as they are.
std::vector<Difference> values_of(const Model& model) {
  const Graph& graph = model.state().usual->graph();
  std::vector<Difference> values;
  for (const Node& node : graph.nodes()) {
    const int before = count(values);
    for (const Port& port : graph.outputs()) {
      if (port.node == &node) values.push_back({port.info.name, node.sources, true});
    }
    if (count(values) == before && node.op && !node.fact.name.empty()) {
      values.push_back({std::string(node.fact.name), node.sources});
    }
  }
  return values;
}

NamedTensors run_for(std::span<const Difference> values, const std::string& path,
                     LoadOptions options, const NamedTensors& inputs) {
  options.outputs.clear();
  for (const Difference& value : values) options.outputs.push_back(value.name);
  const Model model = load_with_progress(path, options);
  const Progress progress("Running");
  return model.run(inputs);
}

std::vector<Difference> against_graph(const Model& model, const NamedTensors& inputs,
                                      const Arguments& arguments) {
  const std::string& reference =
      arguments.reference.empty() ? arguments.model : arguments.reference;
  check(!tcm::is_tcm(InputFile(reference)),
        "\"{}\" is compiled, and no longer holds the graph as written; name the ONNX model with "
        "--reference, or give --expected files",
        reference);
  const LoadOptions as_written{.threads = arguments.options.threads, .optimize = false};
  std::vector<Difference> values = values_of(model);
  if (reference != arguments.model) {
    std::set<std::string> shared;
    for (const Difference& value : values_of(load_with_progress(reference, as_written))) {
      shared.insert(value.name);
    }
    std::erase_if(values, [&](const Difference& value) {
      return !value.is_output && !shared.contains(value.name);
    });
  }
  const NamedTensors expected = run_for(values, reference, as_written, inputs);
  const NamedTensors inner = run_for(values, arguments.model, arguments.options, inputs);
  // The outputs come from the very model that the user would run.
  const NamedTensors outputs = model.run(inputs);
  Progress progress("Comparing");
  for (int i = 0; i < count(values); ++i) {
    const std::string& name = values[i].name;
    compare((values[i].is_output ? outputs : inner).at(name), expected.at(name), values[i]);
    progress.update((i + 1.0) / count(values));
  }
  return values;
}

std::vector<Difference> against_files(const Model& model, const NamedTensors& inputs,
                                      const Arguments& arguments) {
  const NamedTensors expected = load_named("--expected", arguments.expected);
  const NamedTensors outputs = model.run(inputs);
  for (const auto& file : expected) outputs.at(file.first);
  std::vector<Difference> values = values_of(model);
  std::erase_if(values,
                [&](const Difference& value) { return expected.find(value.name) == nullptr; });
  for (Difference& value : values) compare(outputs.at(value.name), expected.at(value.name), value);
  return values;
}

Json as_json(const Difference& d) {
  Json nodes = Json::array();
  for (const Source& source : d.nodes) nodes.push_back(source.name);
  return {{"name", d.name},        {"nodes", nodes},
          {"output", d.is_output}, {"error", d.error},
          {"max_abs", d.largest},  {"mismatch", d.mismatch.empty() ? Json() : Json(d.mismatch)}};
}

/// The outputs, the worst value, and the values on either side of the first drift.
std::string table_of(std::span<const Difference> values, int drift, double tolerance) {
  constexpr int kNeighbours = 2;
  const Difference* worst = &*std::ranges::max_element(values, {}, &Difference::error);
  Columns table({">#", ">error", ">max abs", "", "value"});
  for (int i = 0; i < count(values); ++i) {
    const Difference& d = values[i];
    const bool near_drift = drift < count(values) && std::abs(i - drift) <= kNeighbours;
    if (!d.is_output && &d != worst && !near_drift) continue;
    std::vector<std::string_view> marks;
    if (!d.within(tolerance)) marks.emplace_back("drifts");
    if (&d == worst && d.error > 0) marks.emplace_back("worst");
    if (d.is_output) marks.emplace_back("output");
    table.add({std::to_string(i + 1),
               d.mismatch.empty() ? fmt::format("{:.1e}", d.error) : "differs",
               fmt::format("{:.1e}", d.largest), join(marks), escaped(d.name)});
  }
  return table.text();
}

std::string conclusion(std::span<const Difference> values, int drift, double tolerance) {
  if (drift == count(values)) {
    return entry("Passed", fmt::format("{} of {} values are within a relative L2 error of {:g}.",
                                       drift, drift, tolerance));
  }
  const Difference& d = values[drift];
  const auto node = [](const Source& source) { return source.type + " " + escaped(source.name); };
  const std::string how =
      !d.mismatch.empty()
          ? d.mismatch
          : fmt::format("its relative L2 error is {:.1e}, above {:g}", d.error, tolerance);
  return entry("Failed", fmt::format("The first value to drift is {}: {}.", escaped(d.name), how)) +
         entry("Made by", join(d.nodes, node, " + "));
}

}  // namespace

Outcome compare_command(const Arguments& arguments) {
  const Model model = load_with_progress(arguments.model, arguments.options);
  const NamedTensors inputs = make_inputs(model, arguments);
  const std::vector<Difference> values =
      (arguments.expected.empty() ? against_graph : against_files)(model, inputs, arguments);
  check(!values.empty(), "the model has no outputs to compare");

  const bool fast = model.state().settings.precision == Precision::fast;
  const double tolerance = arguments.tolerance.value_or(fast ? 1e-2 : 1e-4);
  const auto first =
      std::ranges::find_if(values, [&](const Difference& d) { return !d.within(tolerance); });
  const bool passed = first == values.end();
  const int status = passed ? 0 : kDriftStatus;
  if (!arguments.json) {
    const int drift = static_cast<int>(first - values.begin());
    return {table_of(values, drift, tolerance) + "\n" + conclusion(values, drift, tolerance),
            status};
  }
  Json json{{"passed", passed},
            {"tolerance", tolerance},
            {"first_drift", passed ? Json() : as_json(*first)}};
  for (const Difference& value : values) json["values"].push_back(as_json(value));
  return {to_text(json), status};
}

}  // namespace tilecast::cli
