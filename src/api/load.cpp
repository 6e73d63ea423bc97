// From a file to a compiled model.
#include <tilecast/threads.h>

#include <algorithm>

#include "api/model_state.h"
#include "base/text.h"
#include "base/threads.h"
#include "onnx/importer.h"
#include "passes/passes.h"

namespace tilecast {
namespace {

void check_options(const LoadOptions& options) {
  if (options.threads != 0) check_thread_count(options.threads);
  for (const std::string& name : options.disable) {
    const std::vector<std::string> known = rewrite_names();
    check(std::ranges::count(known, name) > 0, "there is no rewrite \"{}\" to disable, only {}",
          name, join(known));
  }
}

/// Returns a note for each rewrite that was declined.
std::vector<std::string> compile(Graph& graph, const LoadOptions& options) {
  std::vector<std::string> notes;
  if (options.optimize) {
    for (const auto& [rule, source, reason] : optimize(graph, options.disable)) {
      notes.push_back(fmt::format("{} was declined at {}: {}", rule, to_string(source), reason));
    }
  }
  pack_weights(graph);
  return notes;
}

}  // namespace

Model load(const std::filesystem::path& path, const LoadOptions& options) {
  check_options(options);
  const int threads = options.threads != 0 ? options.threads : get_num_threads();
  const InputFile input(path);
  onnx::ModelFile file(input);
  input.drop_mapped_pages();

  std::unique_ptr<Graph> graph =
      import_graph(file, options.outputs, onnx::Defaults::constant, threads);
  std::vector<std::string> notes = compile(*graph, options);
  std::unique_ptr<Graph> overridable;
  if (has_defaults(file)) {
    overridable = import_graph(file, options.outputs, onnx::Defaults::overridable, threads);
    compile(*overridable, options);
  }
  trim_memory_pool();
  return Model(
      std::make_shared<Model::State>(std::move(graph), std::move(overridable), std::move(notes)));
}

ModelSummary inspect(const std::filesystem::path& path) {
  const InputFile input(path);
  onnx::ModelFile file(input);
  return summarize(file, get_num_threads());
}

}  // namespace tilecast
