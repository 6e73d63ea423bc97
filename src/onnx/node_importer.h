// One ONNX node on its way into the graph, and the table of the functions that bring them there.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/builder.h"
#include "onnx/model_file.h"

namespace tilecast::onnx {

/// Notes which attributes and inputs have been read, so that none is silently ignored.
class NodeImporter : public Builder {
 public:
  /// An input that the node leaves out is null, and so is `file` for a node that comes from none.
  NodeImporter(Graph& graph, ModelFile* file, const NodeProto& node, std::vector<Node*> inputs,
               int64_t opset);

  int64_t opset() const { return opset_; }

  Node* input(int index);
  /// Null if it is left out.
  Node* optional_input(int index);
  /// All inputs, of which there must be one at least.
  std::vector<Node*> inputs();
  /// Puts these in the place of the node's own, so that another operator's importer can go on.
  void replace_inputs(const std::vector<Node*>& inputs) {
    inputs_.assign(inputs.begin(), inputs.end());
    input_read_.assign(inputs.size(), false);
  }
  /// A list that older opsets give as an attribute and newer ones as an input. Null if neither.
  Node* list_operand(std::string_view attribute, int index);

  bool has(std::string_view attribute) const;
  int64_t integer(std::string_view name);
  int64_t integer(std::string_view name, int64_t usual) {
    return has(name) ? integer(name) : usual;
  }
  bool flag(std::string_view name, bool usual = false) { return integer(name, usual ? 1 : 0) != 0; }
  double real(std::string_view name, double usual);
  /// These two are empty if the attribute is missing.
  std::vector<int64_t> integers(std::string_view name);
  Dims dims(std::string_view name);
  std::vector<double> reals(std::string_view name);
  Tensor tensor(std::string_view name);
  /// The index of the attribute's text among `choices`, or 0 if it is missing.
  int choice(std::string_view name, std::initializer_list<std::string_view> choices);
  /// For an attribute that cannot change the result.
  void ignore(std::string_view name);
  /// Throws unless stash_type, the precision of inner values, is float32.
  void expect_float32_stash();

  int outputs() const { return count(node_.outputs); }
  bool wants_output(int index) const { return index < outputs() && !node_.outputs[index].empty(); }
  void set_output(int index, Node* value) { results_.at(index) = value; }

  /// The outputs, given the first. Throws if anything that the node has was not taken care of.
  std::vector<Node*> finish(Node* first);

 private:
  const AttributeProto& read(std::string_view name, AttributeProto::Type type);

  ModelFile* file_;
  const NodeProto& node_;
  int64_t opset_;
  std::vector<Node*> inputs_, results_;
  std::vector<bool> input_read_, attribute_read_;
};

struct Importer {
  /// Returns the first output.
  std::function<Node*(NodeImporter&)> import;
  int64_t since = 1;  ///< The first opset in which it means what is imported.
};

/// By operator type, after its domain and a dot unless that is the default one.
using ImporterTable = std::map<std::string_view, Importer>;

// One for each family of operators.
void add_elementwise_importers(ImporterTable& table);
void add_shape_importers(ImporterTable& table);
void add_reduction_importers(ImporterTable& table);
void add_network_importers(ImporterTable& table);
void add_attention_importers(ImporterTable& table);
/// After those of the default domain, which it builds on.
void add_microsoft_importers(ImporterTable& table);
/// Last, for the same reason.
void add_quantized_importers(ImporterTable& table);

}  // namespace tilecast::onnx
