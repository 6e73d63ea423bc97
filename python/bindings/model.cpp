// tilecast.load and tilecast.Model.
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <tilecast/model.h>

#include "api/model_state.h"
#include "base/text.h"
#include "base/threads.h"
#include "bindings.h"
#include "graph_draft.h"

namespace tilecast::python {
namespace {

using namespace nb::literals;
using Paths = std::vector<std::filesystem::path>;
using Names = std::optional<std::vector<std::string>>;
using Bytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

NamedTensors borrow_feeds(nb::handle feeds) {
  if (!nb::hasattr(feeds, "items")) {
    throw nb::type_error("the inputs must be a mapping from names to arrays, as in {\"x\": x}");
  }
  NamedTensors inputs;
  for (const nb::handle item : feeds.attr("items")()) {
    const nb::object key = item[0];
    const std::string name = nb::str(nb::handle(key)).c_str();
    try {
      inputs.emplace_back(name, borrow_array(item[1]));
    } catch (const Error& error) {
      throw error.within("input " + in_quotes(name));
    }
  }
  return inputs;
}

auto without_gil(const auto& work) {
  const nb::gil_scoped_release release;
  return work();
}

nb::dict to_dict(const NamedTensors& tensors) {
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) {
    arrays[nb::cast(name)] = tensor.device() == Device::cpu ? to_numpy(tensor) : nb::cast(tensor);
  }
  return arrays;
}

nb::dict run(const Model& model, nb::handle feeds, RunState* state) {
  const NamedTensors inputs = borrow_feeds(feeds);
  return to_dict(without_gil(
      [&] { return state != nullptr ? model.run(inputs, *state) : model.run(inputs); }));
}

nb::list run_arrays(const Model& model, const nb::iterable& arrays) {
  std::vector<Tensor> inputs;
  for (const nb::handle array : arrays) inputs.push_back(borrow_to_read(array));
  nb::list outputs;
  for (auto& [name, tensor] : without_gil([&] { return run_in_order(model, inputs); })) {
    outputs.append(wrap(std::move(tensor)));
  }
  return outputs;
}

nb::list run_many(const Model& model, const nb::iterable& feeds) {
  std::vector<NamedTensors> requests;
  for (const nb::handle request : feeds) requests.push_back(borrow_feeds(request));
  nb::list results;
  for (const NamedTensors& outputs : without_gil([&] { return model.run_many(requests); })) {
    results.append(to_dict(outputs));
  }
  return results;
}

nb::dict plan(const Model& model, nb::handle feeds) {
  const NamedTensors inputs = borrow_feeds(feeds);
  const PlanReport report = without_gil([&] { return model.plan(inputs); });
  nb::list steps;
  for (const PlanReport::Step& step : report.steps) {
    nb::dict entry;
    entry["kernel"] = step.kernel;
    entry["algorithm"] = step.algorithm;
    entry["nodes"] = step.nodes;
    entry["shape"] = from_dims(step.layout.shape);
    entry["strides"] = from_dims(step.layout.strides);
    entry["arena_offset"] = step.arena_offset;
    entry["bytes"] = step.bytes;
    entry["flops"] = step.flops;
    entry["tasks"] = step.tasks;
    steps.append(entry);
  }
  nb::dict result;
  result["steps"] = steps;
  result["arena_bytes"] = report.arena_bytes;
  result["live_bytes"] = report.live_bytes;
  result["notes"] = report.notes;
  return result;
}

nb::object shape_of(const ValueInfo& value) {
  if (!value.shape) return nb::none();
  nb::list axes;
  for (const auto& [size, name] : *value.shape) {
    axes.append(size >= 0 ? nb::cast(size) : name.empty() ? nb::none() : nb::cast(name));
  }
  return nb::tuple(axes);
}

Model load_from(const std::filesystem::path& path, const LoadOptions& options) {
  return load(path, options);
}

Model load_from(const Bytes& contents, const LoadOptions& options) {
  return load(std::as_bytes(std::span(contents.data(), contents.size())), options);
}

Model load_from(GraphDraft& draft, const LoadOptions& options) {
  return compile_graph(draft.take(), options);
}

template <class Source>
Model load_model(Source source, std::optional<int> threads,
                 const std::optional<std::string>& precision, const std::string& device,
                 const std::optional<Buckets>& buckets, const Names& outputs, bool optimize,
                 const Names& disable, const Names& keep_exact, bool mmap,
                 const std::optional<Paths>& plugins) {
  if (threads) check_thread_count(*threads);
  const Names::value_type none;
  return load_from(
      source,
      {threads.value_or(0), precision ? std::optional(precision_named(*precision)) : std::nullopt,
       device, buckets.value_or(Buckets()), outputs.value_or(none), optimize,
       disable.value_or(none), keep_exact.value_or(none), mmap, plugins.value_or(Paths())});
}

template <class Source>
void def_loader(nb::module_& module, const char* name, const char* doc) {
  module.def(name, load_model<Source>, "path"_a, nb::kw_only(), "threads"_a = nb::none(),
             "precision"_a = nb::none(), "device"_a = "cpu", "buckets"_a = nb::none(),
             "outputs"_a = nb::none(), "optimize"_a = true, "disable"_a = nb::none(),
             "keep_exact"_a = nb::none(), "mmap"_a = false, "plugins"_a = nb::none(),
             nb::call_guard<nb::gil_scoped_release>(), doc);
}

}  // namespace

void bind_model(nb::module_& module) {
  nb::class_<ValueInfo>(module, "ValueInfo", "An input or an output of a model.")
      .def_ro("name", &ValueInfo::name)
      .def_prop_ro("dtype", [](const ValueInfo& value) { return numpy_dtype(value.dtype); })
      .def_prop_ro("shape", shape_of,
                   "A dynamic axis is its name, or None; a dynamic rank is None.")
      .def("__repr__", [](const ValueInfo& value) {
        return fmt::format("<{}: {} {}>", value.name, value.dtype, to_string(value.shape));
      });

  nb::class_<RunState>(module, "RunState",
                       "What a model's runs pass on, such as a key-value cache.")
      .def(
          "values", [](const RunState& state) { return to_dict(state.values()); },
          "Copies of what the next run will get, by input name.")
      .def("reset", &RunState::reset, "Starts anew.");

  nb::class_<Model>(module, "Model", "A compiled model. Any number of threads may run it at once.")
      .def_prop_ro("inputs", &Model::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &Model::outputs, nb::rv_policy::copy)
      .def_prop_ro("threads", &Model::threads)
      .def("run", run, "inputs"_a, nb::kw_only(), "state"_a.none() = nb::none(),
           "Runs the model on {name: array}, and returns new arrays by name in the graph's "
           "order.\n\n"
           "With a state, its inputs may be left out, and its outputs stay in it.")
      .def(
          "state",
          [](const Model& model, const std::map<std::string, std::string>& carried) {
            return model.state(carried);
          },
          "carried"_a,
          "A state for `run` that feeds outputs back as inputs: {past_name: present_name}.")
      .def("_run_in_order", run_arrays)
      .def("run_many", run_many, "requests"_a,
           "Runs requests of any shapes together, with no padding. Each gets what `run` gives it.")
      .def("save", &Model::save, "path"_a, nb::call_guard<nb::gil_scoped_release>(),
           "Writes a .tcm file, which replaces any old one in one step.")
      .def("plan", plan, "inputs"_a,
           "The kernels, the arena and the declined rewrites for these inputs, without a run.");

  def_loader<GraphDraft&>(module, "_compile", "Compiles a _Graph, which is used up.");
  // First, since a path may be given as bytes too.
  def_loader<const Bytes&>(module, "load", "Loads a model from the contents of its file.");
  def_loader<const std::filesystem::path&>(
      module, "load",
      "Compiles an ONNX model, or reads a .tcm file.\n\n"
      "precision: 'exact', or 'fast' for int16 products but in the nodes of `keep_exact`.\n"
      "device: 'cpu', or 'cuda', where 'fast' means TF32.\n"
      "buckets: sizes to plan for now, by axis name or 'input:axis'.\n"
      "outputs: any named values to return in place of the model's outputs.\n"
      "optimize: False runs the graph as it is written.\n"
      "disable: rewrites and algorithms to turn off, by name.\n"
      "mmap: leave a .tcm file's weights in a mapping that processes share.\n"
      "plugins: paths of shared libraries with operators that the model needs.");
}

}  // namespace tilecast::python
