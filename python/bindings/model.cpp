// tilecast.load and tilecast.Model.
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <tilecast/model.h>

#include "api/model_state.h"
#include "base/long_work.h"
#include "base/threads.h"
#include "bindings.h"
#include "graph_draft.h"
#include "runs.h"

namespace tilecast::python {
namespace {

using namespace nb::literals;
using Paths = std::vector<std::filesystem::path>;
using Names = std::optional<std::vector<std::string>>;
using Bytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

nb::dict plan(const Model& model, nb::handle feeds) {
  const PlanReport report = model.plan(borrow_feeds(feeds));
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

std::vector<ValueInfo> overridable_inputs(const Model& model) {
  std::vector<ValueInfo> values;
  if (!model.state().overridable) return values;
  for (const Port& port : model.state().overridable->graph().inputs()) {
    if (port.fallback.defined()) values.push_back(port.info);
  }
  return values;
}

nb::dict properties_of(const ModelMetadata& metadata) {
  nb::dict properties;
  for (const auto& [key, value] : metadata.properties)
    properties[from_text(key)] = from_text(value);
  return properties;
}

void bind_metadata(nb::module_& module) {
  nb::class_<ModelMetadata> type(module, "ModelMetadata", "What a model's file says about it.");
  const auto def_text = [&](const char* name, std::string ModelMetadata::* text) {
    type.def_prop_ro(name, [text](const ModelMetadata& self) { return from_text(self.*text); });
  };
  def_text("producer_name", &ModelMetadata::producer_name);
  def_text("graph_name", &ModelMetadata::graph_name);
  def_text("domain", &ModelMetadata::domain);
  def_text("description", &ModelMetadata::description);
  def_text("graph_description", &ModelMetadata::graph_description);
  type.def_ro("version", &ModelMetadata::version).def_prop_ro("properties", properties_of);
}

/// As a NumPy array, which pickles out of band and needs no second copy.
nb::object contents_of(const Model& model) {
  const auto contents = std::make_shared<std::vector<std::byte>>();
  {
    const LongWork writing;
    *contents = model.to_bytes();
  }
  return to_numpy(
      from_blob({contents->data(), DType::uint8, {std::ssize(*contents)}, {1}, false, contents}));
}

/// For loading its contents again. Those hold the other options, or no longer need them.
nb::dict options_of(const Model& model) {
  const LoadOptions& given = model.state().options;
  nb::dict options;
  options["threads"] = given.threads != 0 ? nb::cast(given.threads) : nb::none();
  options["device"] = given.device;
  options["plugins"] = given.plugins;
  options["memory_limit"] = given.memory_limit;
  return options;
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
                 const std::optional<Paths>& plugins, std::optional<int64_t> memory_limit) {
  if (threads) check_thread_count(*threads);
  const Names::value_type none;
  return load_from(source, {threads.value_or(0),
                            precision ? std::optional(precision_named(*precision)) : std::nullopt,
                            device, buckets.value_or(Buckets()), outputs.value_or(none), optimize,
                            disable.value_or(none), keep_exact.value_or(none), mmap,
                            plugins.value_or(Paths()), memory_limit});
}

template <class Source>
void def_loader(nb::module_& module, const char* name, const char* doc) {
  module.def(name, load_model<Source>, "path"_a, nb::kw_only(), "threads"_a = nb::none(),
             "precision"_a = nb::none(), "device"_a = "cpu", "buckets"_a = nb::none(),
             "outputs"_a = nb::none(), "optimize"_a = true, "disable"_a = nb::none(),
             "keep_exact"_a = nb::none(), "mmap"_a = false, "plugins"_a = nb::none(),
             "memory_limit"_a = nb::none(), nb::call_guard<LongWork>(), doc);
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

  bind_metadata(module);
  nb::class_<Model> type(module, "Model",
                         "A compiled model. Any number of threads may run it at once.");
  bind_runs(module, type);
  type.def_prop_ro("inputs", &Model::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &Model::outputs, nb::rv_policy::copy)
      .def_prop_ro("threads", &Model::threads)
      .def_prop_ro("metadata", &Model::metadata, nb::rv_policy::copy)
      .def_prop_ro("_overridable_inputs", overridable_inputs)
      .def(
          "state",
          [](const Model& model, const std::map<std::string, std::string>& carried) {
            return model.state(carried);
          },
          "carried"_a,
          "A state for `run` that feeds outputs back as inputs: {past_name: present_name}.")
      .def(
          "to_bytes", [](const Model& model) { return contents_of(model).attr("tobytes")(); },
          "The contents of the .tcm file that `save` writes, which `load` takes too.")
      .def("_contents", contents_of)
      .def_prop_ro("_options", options_of)
      .def("save", &Model::save, "path"_a, nb::call_guard<LongWork>(),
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
      "plugins: paths of shared libraries with operators that the model needs.\n"
      "memory_limit: the most bytes that the arenas of all its runs may take together.");
}

}  // namespace tilecast::python
