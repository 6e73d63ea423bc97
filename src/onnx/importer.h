// From an ONNX model to a graph. It folds constants as nodes arrive, and fuses nothing.
#pragma once

#include <tilecast/model.h>

#include <memory>
#include <span>
#include <string>

#include "graph/graph.h"
#include "onnx/model_file.h"

namespace tilecast::onnx {

/// What becomes of an initializer that is listed as an input too.
enum class Defaults : std::uint8_t { constant, overridable };

/// Whether the model has such initializers, and means them to be overridden.
bool has_defaults(const ModelFile& file);

/// `outputs`, unless empty, names the values to compute. Throws one error for all that is
/// unsupported.
std::unique_ptr<Graph> import_graph(ModelFile& file, std::span<const std::string> outputs,
                                    Defaults defaults, int threads);

/// For other front ends: adds a node of the newest opset, with no tensors or graphs among its
/// attributes, and returns its outputs. An input that is left out is null.
std::vector<Node*> import_single_node(Graph& graph, const NodeProto& node,
                                      std::vector<Node*> inputs);

struct OperatorInfo {
  std::string_view name;
  int64_t since;
  std::string_view limits;
};

/// All that can be imported, in the order of their names.
std::vector<OperatorInfo> list_operators();

ModelSummary summarize(ModelFile& file, int threads);

}  // namespace tilecast::onnx
