// Importers for the operators that users bring: registered ones, and those of plugins.
#include "onnx/custom.h"

#include "base/shared_lock.h"
#include "onnx/scope.h"
#include "ops/plugin_op.h"
#include "ops/plugins.h"

namespace tilecast::onnx {
namespace {

std::map<std::string, CustomImport>& registered() {
  static auto* const table = new std::map<std::string, CustomImport>;
  return *table;
}

class AttributeImporter final : public plugin::Attributes {
 public:
  explicit AttributeImporter(NodeImporter& node) : node_(node) {}

 private:
  void visit(std::string_view name, Reference value) override {
    if (node_.has(name)) std::visit([&](auto* held) { read(name, *held); }, value);
  }
  void read(std::string_view name, int64_t& value) { value = node_.integer(name); }
  void read(std::string_view name, double& value) { value = node_.real(name, 0); }
  void read(std::string_view name, std::string& value) { value = node_.text(name); }
  void read(std::string_view name, std::vector<int64_t>& value) { value = node_.integers(name); }
  void read(std::string_view name, std::vector<double>& value) { value = node_.reals(name); }

  NodeImporter& node_;
};

Node* import_from_plugin(NodeImporter& importer, const NodeProto& node) {
  const std::string type = qualified_type(node);
  const PluginScope::Entry& entry = *PluginScope::find(type);
  const std::shared_ptr<plugin::Operator> instance = entry.instance();
  AttributeImporter attributes(importer);
  call_plugin([&] { instance->attributes(attributes); });
  PluginOp op = PluginOp::of(type, entry.file, instance);
  const std::vector<Node*> inputs = importer.inputs();
  const std::vector<const Fact*> facts = facts_of(inputs);
  Inference inference(facts, &importer.graph().dims());
  op.infer(inference);
  op.dtype = inference.result().dtype;
  return importer.add(op, inputs);
}

}  // namespace

void register_importer(const std::string& type, CustomImport import) {
  const auto lock = lock_shared_state();
  registered()[type] = import;
}

std::optional<Importer> custom_importer(const NodeProto& node) {
  const std::string type = qualified_type(node);
  CustomImport import = PluginScope::find(type) != nullptr ? import_from_plugin : nullptr;
  if (const auto lock = lock_shared_state(); import == nullptr && registered().contains(type)) {
    import = registered()[type];
  }
  if (import == nullptr) return std::nullopt;
  return Importer{[import, &node](NodeImporter& importer) { return import(importer, node); }};
}

}  // namespace tilecast::onnx
