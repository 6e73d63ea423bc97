// What a Model holds.
#pragma once

#include <tilecast/model.h>

#include <memory>
#include <vector>

#include "format/tcm.h"
#include "runtime/executable.h"

namespace tilecast {

struct Model::State {
  /// Initializers that are listed as inputs too are constants here.
  std::unique_ptr<Executable> usual;
  /// The same model with those as inputs, for a run that gives one. Null if there are none.
  std::unique_ptr<Executable> overridable;
  tcm::Settings settings;
  std::vector<ValueInfo> inputs, outputs;
};

}  // namespace tilecast
