// One ONNX node on its way into the graph.
#include "onnx/node_importer.h"

#include <algorithm>

#include "base/text.h"
#include "tensor/values.h"

namespace tilecast::onnx {

using Type = AttributeProto::Type;

Node* Value::as_tensor() const {
  check(tensor != nullptr, "a tensor is needed, but the value is {}",
        sequence ? "a sequence" : "missing");
  return tensor;
}

const Sequence& Value::as_sequence() const {
  if (sequence) return *sequence;
  fail(ErrorKind::value, "a sequence is needed, but the value is {}",
       exists() ? "a tensor" : "missing");
}

NodeImporter::NodeImporter(Graph& graph, ModelFile* file, const NodeProto& node,
                           std::vector<Value> inputs, int64_t opset, Surroundings surroundings)
    : Builder(graph),
      file_(file),
      node_(node),
      opset_(opset),
      surroundings_(std::move(surroundings)),
      inputs_(std::move(inputs)),
      results_(std::max(outputs(), 1)),
      input_read_(inputs_.size()),
      attribute_read_(node.attributes.size()) {}

std::vector<Value> NodeImporter::import_body(const GraphProto& body, std::span<const Value> inputs,
                                             const Nesting& nesting) const {
  return surroundings_.import_body(body, inputs, nesting);
}

Value NodeImporter::value(int index) {
  if (index >= count(inputs_)) return {};
  input_read_[index] = true;
  return inputs_[index];
}

std::vector<Value> NodeImporter::values(int first) {
  std::vector<Value> all;
  for (int index = first; index < count(inputs_); ++index) all.push_back(value(index));
  return all;
}

Node* NodeImporter::optional_input(int index) {
  const Value given = value(index);
  return given.exists() ? given.as_tensor() : nullptr;
}

Term NodeImporter::number(int index, DType dtype, std::optional<double> usual) {
  if (usual && optional_input(index) == nullptr) return {graph_, scalar(*usual, dtype)};
  return term(index).reshape({}).cast(dtype);
}

Node* NodeImporter::input(int index) {
  Node* node = optional_input(index);
  check(node != nullptr, "input {} is required", index + 1);
  return node;
}

std::vector<Node*> NodeImporter::inputs() {
  std::vector<Node*> all{input(0)};
  while (all.size() < inputs_.size()) all.push_back(input(count(all)));
  return all;
}

Node* NodeImporter::list_operand(std::string_view attribute, int index) {
  return has(attribute) ? constant(integer_list(integers(attribute))) : optional_input(index);
}

bool NodeImporter::has(std::string_view attribute) const {
  return std::ranges::contains(node_.attributes, attribute, &AttributeProto::name);
}

void NodeImporter::ignore(std::string_view name) {
  for (int i = 0; i < count(node_.attributes); ++i) {
    if (node_.attributes[i].name == name) attribute_read_[i] = true;
  }
}

void NodeImporter::expect_float32_stash() {
  check_supported(integer("stash_type", 1) == 1,
                  "a stash_type other than float32 is not supported");
}

const AttributeProto& NodeImporter::read(std::string_view name, Type type) {
  const auto found = std::ranges::find(node_.attributes, name, &AttributeProto::name);
  check(found != node_.attributes.end(), "attribute \"{}\" is required", name);
  check(found->type == static_cast<int64_t>(type),
        "attribute \"{}\" has type {}, but must have type {}", name, found->type,
        static_cast<int>(type));
  ignore(name);
  return *found;
}

// A writer may leave out a number that is 0.

int64_t NodeImporter::integer(std::string_view name) {
  const std::vector<int64_t>& values = read(name, Type::integer).integers;
  return values.empty() ? 0 : values.back();
}

double NodeImporter::real(std::string_view name, double usual) {
  if (!has(name)) return usual;
  const std::vector<double>& values = read(name, Type::real).reals;
  return values.empty() ? 0 : values.back();
}

std::vector<int64_t> NodeImporter::integers(std::string_view name) {
  return has(name) ? read(name, Type::integers).integers : std::vector<int64_t>();
}

Dims NodeImporter::dims(std::string_view name) {
  const std::vector<int64_t> values = integers(name);
  return {values.begin(), values.end()};
}

std::vector<double> NodeImporter::reals(std::string_view name) {
  return read(name, Type::reals).reals;
}

Tensor NodeImporter::tensor(std::string_view name) {
  return file_->read(parse_tensor(read(name, Type::tensor).bytes));
}

GraphProto NodeImporter::body(std::string_view name) {
  return parse_graph(read(name, Type::graph).bytes);
}

std::string_view NodeImporter::text(std::string_view name) { return read(name, Type::text).bytes; }

std::vector<std::string_view> NodeImporter::texts(std::string_view name) {
  return read(name, Type::texts).texts;
}

int NodeImporter::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  if (!has(name)) return 0;
  const auto* found = std::ranges::find(choices, text(name));
  check_supported(found != choices.end(), "{}=\"{}\" is not supported, only {}", name, text(name),
                  join(choices, in_quotes));
  return static_cast<int>(found - choices.begin());
}

void NodeImporter::set_output(int index, Value value) {
  if (index < count(results_)) results_[index] = std::move(value);
}

std::vector<Value> NodeImporter::finish(Node* first) {
  if (first != nullptr) results_[0] = Value(first);
  std::vector<std::string> unread;
  for (int i = 0; i < count(attribute_read_); ++i) {
    if (!attribute_read_[i]) unread.push_back("attribute " + in_quotes(node_.attributes[i].name));
  }
  for (int i = 0; i < count(inputs_); ++i) {
    if (!input_read_[i] && inputs_[i].exists()) unread.push_back(fmt::format("input {}", i + 1));
  }
  for (int i = 0; i < outputs(); ++i) {
    if (wants_output(i) && !results_[i]) {
      unread.push_back(fmt::format("output {}", i + 1));
    }
  }
  check_supported(unread.empty(), "{} {} not supported", join(unread),
                  unread.size() == 1 ? "is" : "are");
  std::vector<Value> results;
  results.reserve(results_.size());
  for (const std::optional<Value>& result : results_) results.push_back(result.value_or(Value()));
  return results;
}

}  // namespace tilecast::onnx
