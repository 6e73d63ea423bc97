// From a file to a compiled model, and back.
#include <tilecast/threads.h>

#include <algorithm>
#include <array>

#include "api/buckets.h"
#include "api/model_state.h"
#include "api/run_queue.h"
#include "base/accelerator.h"
#include "base/float_mode.h"
#include "base/text.h"
#include "base/threads.h"
#include "onnx/importer.h"
#include "ops/plugins.h"
#include "passes/passes.h"

namespace tilecast {
namespace {

constexpr auto kAlgorithms = std::to_array<std::pair<std::string_view, bool Algorithms::*>>({
    {"concat_in_place", &Algorithms::concat_in_place},
    {"depth_first", &Algorithms::depth_first},
    {"fused_quantizing", &Algorithms::fused_quantizing},
    {"layout", &Algorithms::layout},
    {"pairs", &Algorithms::pairs},
    {"parallel_steps", &Algorithms::parallel_steps},
    {"prefetch", &Algorithms::prefetch},
    {"winograd", &Algorithms::winograd},
});

bool is_algorithm(std::string_view name) {
  return std::ranges::any_of(kAlgorithms, [&](const auto& entry) { return entry.first == name; });
}

bool is_for_cpu(const LoadOptions& options) { return device_named(options.device) == Device::cpu; }

void check_options(const LoadOptions& options) {
  if (options.threads != 0) check_thread_count(options.threads);
  check(options.memory_limit.value_or(1) > 0, "memory_limit is {}, but must be above 0 bytes",
        options.memory_limit.value_or(1));
  if (!is_for_cpu(options)) {
    accelerator();
    check_supported(!options.memory_limit, "memory_limit is not supported on \"{}\"",
                    options.device);
    check_supported(options.keep_exact.empty(), "keep_exact is not supported on \"{}\"",
                    options.device);
  }
  for (const std::string& name : options.disable) {
    if (is_algorithm(name)) continue;
    const std::vector<std::string> rewrites = rewrite_names();
    check(std::ranges::contains(rewrites, name),
          "there is no \"{}\" to disable; the rewrites are {}, and the algorithms {}", name,
          join(rewrites), join(kAlgorithms, [](const auto& entry) { return entry.first; }));
  }
}

/// Returns a note for each rewrite that was declined.
std::vector<std::string> compile(Graph& graph, const LoadOptions& options) {
  std::vector<std::string> notes;
  const auto note = [&](const std::vector<Declined>& declined) {
    for (const auto& [rule, source, reason] : declined) {
      notes.push_back(fmt::format("{} was declined at {}: {}", rule, to_string(source), reason));
    }
  };
  if (options.optimize) note(optimize(graph, options.disable));
  if (options.precision == Precision::fast && is_for_cpu(options)) {
    note(use_int16(graph, options.keep_exact));
  }
  pack_weights(graph);
  return notes;
}

ModelMetadata metadata_of(const onnx::ModelFile& file) {
  const onnx::ModelProto& model = file.model();
  ModelMetadata metadata{std::string(model.producer),
                         std::string(file.graph().name),
                         std::string(model.domain),
                         std::string(model.description),
                         std::string(file.graph().description),
                         model.version};
  for (const auto& [key, value] : model.properties) metadata.properties.emplace(key, value);
  return metadata;
}

tcm::Contents compile_onnx(const InputFile& input, const LoadOptions& options, int threads) {
  check(!options.mmap, "mmap needs a .tcm file, but \"{}\" is none", input.path().string());

  onnx::ModelFile file(input);
  input.drop_mapped_pages();
  tcm::Contents contents{.settings = {options.precision.value_or(Precision::exact)}};
  contents.settings.metadata = metadata_of(file);
  const auto add_graph = [&](onnx::Defaults defaults) {
    return compile(
        *contents.graphs.emplace_back(import_graph(file, options.outputs, defaults, threads)),
        options);
  };
  contents.settings.notes = add_graph(onnx::Defaults::constant);
  if (has_defaults(file)) add_graph(onnx::Defaults::overridable);
  release_idle_blocks();
  return contents;
}

/// Keeps, of a compiled graph's values, those that are named.
void select_outputs(Graph& graph, const std::vector<std::string>& names) {
  std::vector<Port> ports;
  for (const std::string& name : names) {
    const auto output =
        std::ranges::find(graph.outputs(), name, [](const Port& port) { return port.info.name; });
    const auto inner = std::ranges::find(
        graph.nodes(), name, [](const Node& node) { return node.op ? node.fact.name : ""; });
    check(output != graph.outputs().end() || (!name.empty() && inner != graph.nodes().end()),
          "the compiled model has no value \"{}\"; if it was fused away, ask for it when compiling",
          name);
    ports.push_back(output != graph.outputs().end() ? *output : Port{{name}, &*inner});
  }
  graph.clear_outputs();
  for (const Port& port : ports) graph.add_output(port.info, port.node);
  graph.erase_all_unused();
}

tcm::Contents read_tcm(const std::shared_ptr<const InputFile>& file, const LoadOptions& options,
                       int threads) {
  const std::string name = in_quotes(file->path().string());
  check(options.optimize && options.keep_exact.empty() &&
            std::ranges::all_of(options.disable, is_algorithm),
        "{} is compiled already; rewrites can be turned off only when compiling from ONNX", name);
  tcm::Contents contents = tcm::read(file, threads, options.mmap);
  // A GPU's tensor cores read the weights of an exact model.
  if (!is_for_cpu(options) && contents.settings.precision == Precision::exact) {
    contents.settings.precision = options.precision.value_or(Precision::exact);
  }
  check(options.precision.value_or(contents.settings.precision) == contents.settings.precision,
        "{} was compiled with precision \"{}\"; compile the ONNX model again for another", name,
        to_string(contents.settings.precision));
  for (const auto& graph : contents.graphs) {
    if (!options.outputs.empty()) select_outputs(*graph, options.outputs);
  }
  return contents;
}

Model make_model(tcm::Contents contents, const LoadOptions& options) {
  auto state = std::make_shared<Model::State>();
  tcm::Settings& settings = state->settings = std::move(contents.settings);
  if (!options.buckets.empty()) settings.buckets = options.buckets;
  std::ranges::copy_if(options.disable, std::back_inserter(settings.disabled), is_algorithm);
  Algorithms algorithms;
  for (const auto& [name, flag] : kAlgorithms) {
    algorithms.*flag = !std::ranges::contains(settings.disabled, name);
  }
  algorithms.tensor_cores = settings.precision == Precision::fast;
  const Device device = device_named(options.device);
  const auto arenas =
      std::make_shared<ArenaPool>(contents.graphs[0]->threads(), options.memory_limit);
  state->background = std::make_shared<RunQueue>(arenas->cores());
  state->options = options;
  for (auto& plugin : state->options.plugins) plugin = std::filesystem::absolute(plugin);

  for (const Port& port : contents.graphs[0]->inputs()) state->inputs.push_back(port.info);
  for (const Port& port : contents.graphs[0]->outputs()) state->outputs.push_back(port.info);
  if (contents.graphs.size() > 1) {
    check(contents.graphs[1]->outputs().size() == state->outputs.size(),
          "the model's graphs differ in their outputs");
    state->overridable =
        std::make_unique<Executable>(std::move(contents.graphs[1]), algorithms, device, arenas);
  }
  state->usual =
      std::make_unique<Executable>(std::move(contents.graphs[0]), algorithms, device, arenas);
  prepare_buckets(*state->usual, settings.buckets);
  return Model(state);
}

Model load_file(const std::shared_ptr<const InputFile>& file, const LoadOptions& options) {
  const FloatMode mode(Denormals::keep);
  const int threads = options.threads != 0 ? options.threads : get_num_threads();
  const PluginScope plugins(options.plugins);
  tcm::Contents contents =
      tcm::is_tcm(*file) ? read_tcm(file, options, threads) : compile_onnx(*file, options, threads);
  check_supported(plugins.lacking().empty(), "this model needs plugins that were not given:\n  {}",
                  join(plugins.lacking(), std::identity(), "\n  "));
  return make_model(std::move(contents), options);
}

void write_model(const Model::State& state, OutputFile file) {
  const FloatMode mode(Denormals::keep);
  std::vector<const Graph*> graphs{&state.usual->graph()};
  if (state.overridable) graphs.push_back(&state.overridable->graph());
  tcm::write(file, graphs, state.settings);
}

ModelSummary summarize(const tcm::Contents& contents) {
  const Graph& graph = *contents.graphs[0];
  ModelSummary summary{
      fmt::format("tilecast offline model, precision {}", to_string(contents.settings.precision))};
  for (const auto& [key, sizes] : contents.settings.buckets) {
    summary.format += fmt::format(", {} in [{}]", key, join(sizes));
  }
  const auto value_of = [](const Port& port) {
    return ModelSummary::Value{port.info.name, to_string(port.info.dtype), port.info.shape};
  };
  std::ranges::transform(graph.inputs(), std::back_inserter(summary.inputs), value_of);
  std::ranges::transform(graph.outputs(), std::back_inserter(summary.outputs), value_of);
  for (const Node& node : graph.nodes()) {
    if (node.op) ++summary.operators[std::string(node.op.name())];
  }
  return summary;
}

}  // namespace

std::string to_string(Precision precision) {
  return precision == Precision::exact ? "exact" : "fast";
}

Precision precision_named(std::string_view name) {
  check(name == "exact" || name == "fast", R"(precision is "{}", but must be "exact" or "fast")",
        name);
  return name == "exact" ? Precision::exact : Precision::fast;
}

Model load(const std::filesystem::path& path, const LoadOptions& options) {
  check_options(options);
  return load_file(std::make_shared<const InputFile>(path), options);
}

Model load(std::span<const std::byte> contents, const LoadOptions& options) {
  check_options(options);
  check(!options.mmap, "mmap needs a path, but the model is given as bytes");
  return load_file(std::make_shared<const InputFile>(contents), options);
}

Model compile_graph(std::unique_ptr<Graph> graph, const LoadOptions& options) {
  check_options(options);
  check(!options.mmap, "mmap needs a .tcm file");
  const FloatMode mode(Denormals::keep);
  if (!options.outputs.empty()) select_outputs(*graph, options.outputs);
  tcm::Contents contents{.settings = {options.precision.value_or(Precision::exact)}};
  contents.settings.notes = compile(*contents.graphs.emplace_back(std::move(graph)), options);
  return make_model(std::move(contents), options);
}

void Model::save(const std::filesystem::path& path) const {
  check(path.extension() != ".onnx", "\"{}\" names an ONNX file, but a model is saved as .tcm",
        path.string());
  write_model(*state_, OutputFile(path));
}

std::vector<std::byte> Model::to_bytes() const {
  std::vector<std::byte> contents;
  write_model(*state_, OutputFile(contents));
  return contents;
}

ModelSummary inspect(const std::filesystem::path& path) {
  const auto file = std::make_shared<const InputFile>(path);
  if (tcm::is_tcm(*file)) {
    const PluginScope plugins({});
    ModelSummary summary = summarize(tcm::read(file, get_num_threads(), true));
    summary.unsupported.assign(plugins.lacking().begin(), plugins.lacking().end());
    return summary;
  }
  onnx::ModelFile model(*file);
  return summarize(model, get_num_threads());
}

}  // namespace tilecast
