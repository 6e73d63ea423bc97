// Importers for the operators that users bring: registered ones, and those of plugins.
#pragma once

#include "onnx/node_importer.h"

namespace tilecast::onnx {

/// Returns the first output.
using CustomImport = Node* (*)(NodeImporter & importer, const NodeProto& node);

/// For all later loads. `type` is "domain.name", and a null `import` takes the entry back.
void register_importer(const std::string& type, CustomImport import);

/// A plugin's goes before a registered one.
std::optional<Importer> custom_importer(const NodeProto& node);

}  // namespace tilecast::onnx
