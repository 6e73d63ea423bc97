// What a Model holds.
#pragma once

#include <tilecast/model.h>

#include <memory>
#include <vector>

#include "format/tcm.h"
#include "runtime/executable.h"

namespace tilecast {

class RunQueue;

struct Model::State {
  /// Initializers that are listed as inputs too are constants here.
  std::unique_ptr<Executable> usual;
  /// The same model with those as inputs, for a run that gives one. Null if there are none.
  std::unique_ptr<Executable> overridable;
  tcm::Settings settings;
  std::vector<ValueInfo> inputs, outputs;
  LoadOptions options;  ///< As they were given, but with absolute paths.
  std::shared_ptr<RunQueue> background;
};

/// What `load` does, for a graph that another front end has built.
Model compile_graph(std::unique_ptr<Graph> graph, const LoadOptions& options);

/// `Model::run` with all inputs in the graph's order, which spares hundreds of look-ups by name.
NamedTensors run_in_order(const Model& model, std::span<const Tensor> inputs);

}  // namespace tilecast
