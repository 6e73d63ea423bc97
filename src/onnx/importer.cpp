// From an ONNX model to a graph.
#include "onnx/importer.h"

#include <algorithm>
#include <protozero/exception.hpp>
#include <ranges>
#include <unordered_set>

#include "base/limits.h"
#include "base/text.h"
#include "onnx/custom.h"
#include "onnx/expansion.h"
#include "onnx/scope.h"
#include "onnx/unsupported.h"

namespace tilecast::onnx {
namespace {

/// The newest opset whose changes to the imported operators have been looked at.
constexpr int64_t kNewestOpset = 29;

const ImporterTable& importers() {
  static const ImporterTable table = [] {
    ImporterTable all;
    add_elementwise_importers(all);
    add_shape_importers(all);
    add_reduction_importers(all);
    add_network_importers(all);
    add_indexing_importers(all);
    add_image_importers(all);
    add_pooling_importers(all);
    add_sampling_importers(all);
    add_statistics_importers(all);
    add_recurrent_importers(all);
    add_signal_importers(all);
    add_random_importers(all);
    add_packing_importers(all);
    add_control_importers(all);
    add_sequence_importers(all);
    add_mixer_importers(all);
    add_einsum_importer(all);
    add_attention_importers(all);
    add_microsoft_importers(all);
    add_quantized_importers(all);
    return all;
  }();
  return table;
}

Importer importer_for(const NodeProto& node) {
  if (std::optional<Importer> custom = custom_importer(node)) return *std::move(custom);
  const auto found = importers().find(qualified_type(node));
  if (found != importers().end()) return found->second;
  const std::string_view type = node.op_type;
  check_supported(node.domain != "ai.onnx.ml", "classical machine learning is not supported");
  check_supported(
      !type.starts_with("String") && type != "RegexFullMatch" && type != "TfIdfVectorizer",
      "operators on strings are not supported");
  fail(ErrorKind::unsupported, "the operator is not supported");
}

ValueInfo info_of(const ValueProto& value) {
  check_supported(value.kind == "tensor", "{} values are not supported", value.kind);
  return {std::string(value.name), dtype_of(value.data_type), value.shape};
}

using Names = std::unordered_set<std::string_view>;

/// Adds the names that `node` reads, and all that its bodies might.
void add_reads(const NodeProto& node, Names& names, int depth = 0) {
  names.insert(node.inputs.begin(), node.inputs.end());
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.type != static_cast<int64_t>(AttributeProto::Type::graph)) continue;
    check_nesting(depth + 1);
    const GraphProto body = parse_graph(attribute.bytes);
    for (const NodeProto& inner : body.nodes) add_reads(inner, names, depth + 1);
    for (const ValueProto& output : body.outputs) names.insert(output.name);
  }
}

/// The nodes that `outputs` need, in the file's order, which ONNX requires to be topological.
std::vector<const NodeProto*> nodes_for(std::span<const NodeProto> all,
                                        std::span<const std::string_view> outputs) {
  Names needed(outputs.begin(), outputs.end());
  const auto is_needed = [&](std::string_view name) {
    return !name.empty() && needed.contains(name);
  };
  std::vector<const NodeProto*> nodes;
  for (const NodeProto& node : all | std::views::reverse) {
    if (std::ranges::none_of(node.outputs, is_needed)) continue;
    try {
      add_reads(node, needed);
    } catch (const protozero::exception&) {
      fail(ErrorKind::value, "{} \"{}\" is not valid ONNX: a body is damaged", node.op_type,
           node.name);
    }
    nodes.push_back(&node);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

std::vector<std::string_view> names_of(std::span<const ValueProto> values) {
  std::vector<std::string_view> names(values.size());
  std::ranges::transform(values, names.begin(), &ValueProto::name);
  return names;
}

/// Goes on past whatever is unsupported, with stand-ins for the values that it cannot make, so
/// that one list can name it all.
class GraphImporter {
 public:
  GraphImporter(ModelFile& file, int threads)
      : file_(file), graph_(std::make_unique<Graph>(threads)), scope_(*graph_, file) {
    if (const int64_t opset = scope_.opset(); opset > kNewestOpset) {
      unsupported_.add(
          fmt::format("opset {} is not supported; the newest is {}", opset, kNewestOpset), "");
    }
    if (file.graph().has_sparse_initializers) {
      unsupported_.add("sparse initializers are not supported", "");
    }
  }

  void import(std::span<const std::string> wanted, Defaults defaults) {
    const GraphProto& proto = file_.graph();
    std::vector<std::string_view> outputs(wanted.begin(), wanted.end());
    if (outputs.empty()) outputs = names_of(proto.outputs);
    for (const ValueProto& input : proto.inputs) import_input(input, defaults);
    const std::vector<const NodeProto*> nodes = nodes_for(proto.nodes, outputs);
    const auto find_function = [&](const NodeProto& node) { return function_for(node); };
    if (!attempt("", "", [&] { check_expanded_size(nodes, find_function); })) return;
    for (const NodeProto* node : nodes) import_node(scope_, *node);
    for (const std::string_view name : outputs) import_output(name);
    graph_->erase_all_unused();
  }

  const Unsupported& unsupported() const { return unsupported_; }
  std::unique_ptr<Graph> take_graph() { return std::move(graph_); }

 private:
  /// Runs `step`. An error is recorded if it is about support, and dropped if a stand-in may have
  /// caused it.
  bool attempt(const std::string& subject, const std::string& place, FunctionRef<void()> step) {
    const auto record = [&](std::string_view what) {
      unsupported_.add(subject.empty() ? std::string(what) : fmt::format("{}: {}", subject, what),
                       place);
    };
    try {
      step();
      return true;
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::unsupported) {
        record(error.what());
      } else if (unsupported_.empty()) {
        throw error.within(subject.empty() ? place : fmt::format("{} {}", subject, place));
      }
    } catch (const Undecided&) {
      if (unsupported_.empty()) {
        record("an input whose rank is unknown until the model runs is not supported");
      }
    } catch (const protozero::exception&) {
      fail(ErrorKind::value, "{} {} is not valid ONNX: an attribute is damaged", subject, place);
    }
    return false;
  }

  void add_stand_in(Scope& scope, std::string_view name, const Node* like) {
    ValueInfo info{std::string(name), like != nullptr ? like->dtype() : DType::float32};
    if (const ValueProto* declared = scope.declared(name)) {
      const auto* known =
          std::ranges::find(kDTypes, type_name(declared->data_type), &DTypeInfo::name);
      if (known != kDTypes.end()) info.dtype = known->dtype;
    }
    scope.redefine(name, graph_->add_input(info));
  }

  void import_input(const ValueProto& input, Defaults defaults) {
    const TensorProto* fallback = scope_.initializer(input.name);
    if (fallback != nullptr && defaults == Defaults::constant) return;
    const bool imported = attempt("", "input " + in_quotes(input.name), [&] {
      scope_.define(input.name,
                    graph_->add_input(info_of(input),
                                      fallback != nullptr ? file_.read(*fallback) : Tensor()));
    });
    if (!imported) add_stand_in(scope_, input.name, nullptr);
  }

  void import_output(std::string_view name) {
    attempt("", "output " + in_quotes(name), [&] {
      const ValueProto* declared = scope_.declared(name);
      const bool typed = declared != nullptr && declared->kind != "untyped";
      const ValueInfo info = typed ? info_of(*declared) : ValueInfo{std::string(name)};
      graph_->add_output(info, scope_.value(name).as_tensor());
    });
  }

  /// Those of a body or a function, whose inputs `scope` has.
  std::vector<Value> import_nodes(Scope& scope, std::span<const NodeProto> nodes,
                                  std::span<const std::string_view> outputs) {
    // The body of a loop is imported anew whenever it changes a size, and so are the loops in it.
    check_expansion(expanded_ += count(nodes) + 1);
    for (const NodeProto* node : nodes_for(nodes, outputs)) import_node(scope, scope.bind(*node));
    std::vector<Value> results;
    results.reserve(outputs.size());
    for (const std::string_view name : outputs) results.push_back(scope.value(name));
    return results;
  }

  std::vector<Value> call_function(const Scope& outer, const FunctionProto& function,
                                   const NodeProto& call, std::span<const Value> inputs) {
    check(inputs.size() <= function.inputs.size() && call.outputs.size() <= function.outputs.size(),
          "the function has only {} inputs and {} outputs", function.inputs.size(),
          function.outputs.size());
    Scope scope(outer, function, call);
    for (int i = 0; i < count(function.inputs); ++i) {
      scope.define(function.inputs[i], i < count(inputs) ? inputs[i] : Value());
    }
    return import_nodes(scope, function.nodes,
                        std::span(function.outputs).first(call.outputs.size()));
  }

  std::vector<Value> apply_operator(Scope& scope, const NodeProto& node,
                                    const std::vector<Value>& inputs) {
    const Importer importer = importer_for(node);
    const int64_t opset = scope.opset() == 0 && !node.domain.empty() ? kNewestOpset : scope.opset();
    check(opset > 0, "there is no opset import for the default domain");
    check_supported(opset >= importer.since, "opset {} is not supported; {} and later are", opset,
                    importer.since);
    const auto import_body = [&](const GraphProto& body, std::span<const Value> given,
                                 const Nesting& nesting) {
      Scope inner(scope, body, given, nesting);
      std::vector<Value> results = import_nodes(inner, body.nodes, names_of(body.outputs));
      graph_->set_cursor(nullptr, {scope.source_of(node)});
      return results;
    };
    NodeImporter context(*graph_, &file_, node, inputs, opset, {import_body, scope.iterations()});
    return context.finish(importer.import(context));
  }

  /// Null unless the model defines the node's operator, and tilecast does not.
  const FunctionProto* function_for(const NodeProto& node) const {
    const auto& functions = file_.model().functions;
    const auto found = functions.find({node.domain, node.op_type, node.overload});
    if (found == functions.end() || custom_importer(node)) return nullptr;
    return importers().contains(qualified_type(node)) ? nullptr : &found->second;
  }

  void import_node(Scope& scope, const NodeProto& node) {
    const Source source = scope.source_of(node);
    graph_->set_cursor(nullptr, {source});
    std::vector<Value> inputs;
    const bool imported = attempt(source.type, in_quotes(source.name), [&] {
      const FunctionProto* function = function_for(node);
      const bool takes_codes = function == nullptr && importer_for(node).takes_codes;
      for (const std::string_view name : node.inputs) {
        inputs.push_back(takes_codes ? scope.value_or_codes(name) : scope.value(name));
      }
      const std::vector<Value> outputs = function != nullptr
                                             ? call_function(scope, *function, node, inputs)
                                             : apply_operator(scope, node, inputs);
      for (int i = 0; i < count(node.outputs); ++i) {
        if (!node.outputs[i].empty()) scope.define(node.outputs[i], outputs[i]);
      }
    });
    if (imported) return;
    for (const std::string_view name : node.outputs) {
      add_stand_in(scope, name, inputs.empty() ? nullptr : inputs[0].tensor);
    }
  }

  ModelFile& file_;
  std::unique_ptr<Graph> graph_;
  Scope scope_;
  int64_t expanded_ = 0;
  Unsupported unsupported_;
};

Names initializer_names(const GraphProto& graph) {
  Names names;
  for (const TensorProto& tensor : graph.initializers) names.insert(tensor.name);
  return names;
}

ModelSummary::Value summary_of(const ValueProto& value) {
  return {std::string(value.name),
          value.kind == "tensor" ? type_name(value.data_type) : std::string(value.kind),
          value.shape};
}

}  // namespace

bool has_defaults(const ModelFile& file) {
  const Names initializers = initializer_names(file.graph());
  // Before IR version 4 every initializer had to be listed as an input.
  return file.model().ir_version >= 4 &&
         std::ranges::any_of(file.graph().inputs, [&](const ValueProto& input) {
           return initializers.contains(input.name);
         });
}

std::unique_ptr<Graph> import_graph(ModelFile& file, std::span<const std::string> outputs,
                                    Defaults defaults, int threads) {
  GraphImporter importer(file, threads);
  importer.import(outputs, defaults);
  check_supported(importer.unsupported().empty(), "tilecast cannot run this model:\n  {}",
                  join(importer.unsupported().lines(), std::identity(), "\n  "));
  return importer.take_graph();
}

std::vector<Node*> import_single_node(Graph& graph, const NodeProto& node,
                                      std::vector<Node*> inputs) {
  NodeImporter context(graph, nullptr, node, {inputs.begin(), inputs.end()}, kNewestOpset);
  std::vector<Node*> outputs;
  for (const Value& output : context.finish(importer_for(node).import(context))) {
    outputs.push_back(output.tensor);
  }
  return outputs;
}

std::vector<OperatorInfo> list_operators() {
  std::vector<OperatorInfo> list;
  for (const auto& [name, importer] : importers()) {
    list.push_back({name, importer.since, importer.limits});
  }
  return list;
}

ModelSummary summarize(ModelFile& file, int threads) {
  const ModelProto& model = file.model();
  const auto opset_text = [](const auto& opset) {
    return fmt::format("{}{}opset {}", opset.first, opset.first.empty() ? "" : " ", opset.second);
  };
  ModelSummary summary{
      fmt::format("ONNX IR {}, {}", model.ir_version, join(model.opsets, opset_text))};
  if (!model.producer.empty()) {
    summary.format += fmt::format(", from {} {}", model.producer, model.producer_version);
  }
  const Names initializers = initializer_names(file.graph());
  for (const ValueProto& input : file.graph().inputs) {
    if (!initializers.contains(input.name)) summary.inputs.push_back(summary_of(input));
  }
  for (const ValueProto& output : file.graph().outputs) {
    summary.outputs.push_back(summary_of(output));
  }
  for (const NodeProto& node : file.graph().nodes) ++summary.operators[qualified_type(node)];
  GraphImporter importer(file, threads);
  importer.import({}, Defaults::constant);
  summary.unsupported = importer.unsupported().lines();
  return summary;
}

}  // namespace tilecast::onnx
