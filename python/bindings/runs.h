// Model.run and its relatives: their arguments and results, and runs in the background.
#pragma once

#include <tilecast/model.h>

#include "bindings.h"

namespace tilecast::python {

/// From a mapping of names to arrays.
NamedTensors borrow_feeds(nb::handle feeds);
/// Arrays by name. For those that the mapping `out` names, its own objects.
nb::dict to_dict(const NamedTensors& tensors, nb::handle out = Py_None);

void bind_runs(nb::module_& module, nb::class_<Model>& model);

}  // namespace tilecast::python
