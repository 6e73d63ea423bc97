// One ONNX node on its way into the graph, and the table of the functions that bring them there.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/sequence.h"
#include "onnx/model_file.h"

namespace tilecast::onnx {

/// What a name stands for: a tensor, a sequence, or nothing for an input that is left out and for
/// an empty optional value.
struct Value {
  Node* tensor = nullptr;
  std::optional<Sequence> sequence;

  Value() = default;
  Value(Node* node) : tensor(node) {}
  Value(const Term& term) : tensor(term) {}
  Value(Sequence tensors) : sequence(std::move(tensors)) {}

  bool exists() const { return tensor != nullptr || sequence; }
  // Both throw for anything else.
  Node* as_tensor() const;
  const Sequence& as_sequence() const;
};

/// When a body runs.
struct Nesting {
  Node* condition = nullptr;  ///< What decides whether it runs at all, if anything does.
  Node* iteration = nullptr;  ///< The number of the iteration, in a loop.
};

/// The model around a node.
struct Surroundings {
  /// Adds the nodes of a body with these inputs, and returns its outputs.
  std::function<std::vector<Value>(const GraphProto&, std::span<const Value>, const Nesting&)>
      import_body;
  std::vector<Node*> iterations;  ///< The numbers of those of the loops that it is in.
};

/// Notes which attributes and inputs have been read, so that none is silently ignored.
class NodeImporter : public Builder {
 public:
  /// An input that the node leaves out is null, and so is `file` for a node that comes from none.
  NodeImporter(Graph& graph, ModelFile* file, const NodeProto& node, std::vector<Value> inputs,
               int64_t opset, Surroundings surroundings = {});

  /// Of the default domain.
  int64_t opset() const { return opset_; }
  Graph& graph() const { return graph_; }
  const std::vector<Node*>& iterations() const { return surroundings_.iterations; }
  std::vector<Value> import_body(const GraphProto& body, std::span<const Value> inputs,
                                 const Nesting& nesting) const;

  /// An input of any kind.
  Value value(int index);
  /// Those from `first` on.
  std::vector<Value> values(int first);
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
  Term term(int index) { return {graph_, input(index)}; }
  Term term(const Value& value) const { return {graph_, value.as_tensor()}; }
  /// An input of one element as a scalar of `dtype`, or `usual` if it is left out.
  Term number(int index, DType dtype, std::optional<double> usual = {});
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
  GraphProto body(std::string_view name);
  std::string_view text(std::string_view name);
  std::vector<std::string_view> texts(std::string_view name);
  DType dtype(std::string_view name, DType usual) {
    return has(name) ? dtype_of(integer(name)) : usual;
  }
  /// The index of the attribute's text among `choices`, or 0 if it is missing.
  int choice(std::string_view name, std::initializer_list<std::string_view> choices);
  /// For an attribute that cannot change the result.
  void ignore(std::string_view name);
  /// Throws unless stash_type, the precision of inner values, is float32.
  void expect_float32_stash();

  int outputs() const { return count(node_.outputs); }
  bool wants_output(int index) const { return index < outputs() && !node_.outputs[index].empty(); }
  void set_output(int index, Value value);

  /// The outputs, given the first unless it has been set. Throws if anything that the node has was
  /// not taken care of.
  std::vector<Value> finish(Node* first);

 private:
  const AttributeProto& read(std::string_view name, AttributeProto::Type type);

  ModelFile* file_;
  const NodeProto& node_;
  int64_t opset_;
  Surroundings surroundings_;
  std::vector<Value> inputs_;
  std::vector<std::optional<Value>> results_;
  std::vector<bool> input_read_, attribute_read_;
};

struct Importer {
  /// Returns the first output, or null if it has set it.
  std::function<Node*(NodeImporter&)> import;
  int64_t since = 1;             ///< The first opset in which it means what is imported.
  std::string_view limits = {};  ///< For the manual: what is refused, or unlike other engines.
  bool takes_codes = false;  ///< Whether initializers of 2-bit or 4-bit integers may come as int8.
};

/// By operator type, after its domain and a dot unless that is the default one.
using ImporterTable = std::map<std::string_view, Importer>;

// One for each family of operators.
void add_elementwise_importers(ImporterTable& table);
void add_shape_importers(ImporterTable& table);
void add_reduction_importers(ImporterTable& table);
void add_network_importers(ImporterTable& table);
void add_indexing_importers(ImporterTable& table);
void add_image_importers(ImporterTable& table);
void add_pooling_importers(ImporterTable& table);
void add_sampling_importers(ImporterTable& table);
void add_statistics_importers(ImporterTable& table);
void add_recurrent_importers(ImporterTable& table);
void add_signal_importers(ImporterTable& table);
void add_random_importers(ImporterTable& table);
void add_packing_importers(ImporterTable& table);
void add_control_importers(ImporterTable& table);
void add_sequence_importers(ImporterTable& table);
void add_mixer_importers(ImporterTable& table);
void add_einsum_importer(ImporterTable& table);
void add_attention_importers(ImporterTable& table);
/// After those of the default domain, which it builds on.
void add_microsoft_importers(ImporterTable& table);
/// Last, for the same reason.
void add_quantized_importers(ImporterTable& table);

}  // namespace tilecast::onnx
