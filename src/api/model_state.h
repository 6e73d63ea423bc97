// What a Model holds.
#pragma once

#include <tilecast/model.h>

#include <memory>
#include <string>
#include <vector>

#include "runtime/executable.h"

namespace tilecast {

struct Model::State {
  /// Initializers that are listed as inputs too are constants here.
  std::unique_ptr<const Executable> usual;
  /// The same model with those as inputs, for a run that gives one. Null if there are none.
  std::unique_ptr<const Executable> overridable;
  std::vector<std::string> notes;
  std::vector<ValueInfo> inputs, outputs;

  /// `overridable_graph` may be null.
  State(std::unique_ptr<Graph> graph, std::unique_ptr<Graph> overridable_graph,
        std::vector<std::string> notes);
};

}  // namespace tilecast
