// From an ONNX model to a graph.
#include "onnx/importer.h"

#include <algorithm>
#include <protozero/exception.hpp>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "base/text.h"
#include "onnx/node_importer.h"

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
    add_attention_importers(all);
    add_microsoft_importers(all);
    add_quantized_importers(all);
    return all;
  }();
  return table;
}

std::string qualified_type(const NodeProto& node) {
  return node.domain.empty() ? std::string(node.op_type)
                             : fmt::format("{}.{}", node.domain, node.op_type);
}

Source source_of(const NodeProto& node) {
  return {qualified_type(node),
          std::string(node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name)};
}

ValueInfo info_of(const ValueProto& value) {
  check_supported(value.kind == "tensor", "{} values are not supported", value.kind);
  return {std::string(value.name), dtype_of(value.data_type), value.shape};
}

/// What tilecast lacks, with the places that need it.
class Unsupported {
 public:
  void add(const std::string& what, const std::string& place) {
    auto found = std::ranges::find(entries_, what, &Entry::what);
    if (found == entries_.end()) found = entries_.insert(found, {what, place});
    ++found->places;
  }

  bool empty() const { return entries_.empty(); }

  std::vector<std::string> lines() const {
    std::vector<std::string> lines;
    for (const auto& [what, first, places] : entries_) {
      const std::string others = places > 1 ? fmt::format(" and {} more", places - 1) : "";
      lines.push_back(first.empty() ? what : fmt::format("{} ({}{})", what, first, others));
    }
    return lines;
  }

 private:
  struct Entry {
    std::string what;
    std::string first_place;
    int places = 0;
  };

  std::vector<Entry> entries_;
};

/// Goes on past whatever is unsupported, with stand-ins for the values that it cannot make, so
/// that one list can name it all.
class GraphImporter {
 public:
  GraphImporter(ModelFile& file, int threads)
      : file_(file), proto_(file.graph()), graph_(std::make_unique<Graph>(threads)) {
    for (const TensorProto& tensor : proto_.initializers) initializers_[tensor.name] = &tensor;
    for (const auto* list : {&proto_.values, &proto_.inputs, &proto_.outputs}) {
      for (const ValueProto& value : *list) declared_[value.name] = &value;
    }
    const auto opset = file.model().opsets.find("");
    opset_ = opset != file.model().opsets.end() ? opset->second : 0;
    if (opset_ > kNewestOpset) {
      unsupported_.add(
          fmt::format("opset {} is not supported; the newest is {}", opset_, kNewestOpset), "");
    }
    if (proto_.has_sparse_initializers) {
      unsupported_.add("sparse initializers are not supported", "");
    }
  }

  void import(std::span<const std::string> wanted, Defaults defaults) {
    std::vector<std::string_view> outputs(wanted.begin(), wanted.end());
    if (outputs.empty()) {
      for (const ValueProto& output : proto_.outputs) outputs.push_back(output.name);
    }
    for (const ValueProto& input : proto_.inputs) import_input(input, defaults);
    for (const NodeProto* node : nodes_for(outputs)) import_node(*node);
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

  void add_stand_in(std::string_view name, const Node* like) {
    ValueInfo info{std::string(name), like != nullptr ? like->dtype() : DType::float32};
    if (const auto found = declared_.find(name); found != declared_.end()) {
      const auto* known =
          std::ranges::find(kDTypes, type_name(found->second->data_type), &DTypeInfo::name);
      if (known != kDTypes.end()) info.dtype = known->dtype;
    }
    values_[name] = graph_->add_input(info);
  }

  void import_input(const ValueProto& input, Defaults defaults) {
    const auto fallback = initializers_.find(input.name);
    const bool has_fallback = fallback != initializers_.end();
    if (has_fallback && defaults == Defaults::constant) return;
    const bool imported = attempt("", "input " + in_quotes(input.name), [&] {
      define(input.name,
             graph_->add_input(info_of(input),
                               has_fallback ? file_.read(*fallback->second) : Tensor()));
    });
    if (!imported) add_stand_in(input.name, nullptr);
  }

  void import_output(std::string_view name) {
    attempt("", "output " + in_quotes(name), [&] {
      const auto declared = declared_.find(name);
      const bool typed = declared != declared_.end() && declared->second->kind != "untyped";
      graph_->add_output(typed ? info_of(*declared->second) : ValueInfo{std::string(name)},
                         value(name));
    });
  }

  /// The nodes that `outputs` need, in the file's order, which ONNX requires to be topological.
  std::vector<const NodeProto*> nodes_for(std::span<const std::string_view> outputs) const {
    std::unordered_set<std::string_view> needed(outputs.begin(), outputs.end());
    // A subgraph may read any outer value.
    const auto has_subgraph = [](const NodeProto& node) {
      return std::ranges::count(node.attributes, static_cast<int64_t>(AttributeProto::Type::graph),
                                &AttributeProto::type) > 0;
    };
    bool needs_all = false;
    std::vector<const NodeProto*> nodes;
    for (const NodeProto& node : proto_.nodes | std::views::reverse) {
      const auto is_needed = [&](std::string_view name) {
        return !name.empty() && needed.contains(name);
      };
      if (!needs_all && std::ranges::none_of(node.outputs, is_needed)) continue;
      needs_all = needs_all || has_subgraph(node);
      needed.insert(node.inputs.begin(), node.inputs.end());
      nodes.push_back(&node);
    }
    std::ranges::reverse(nodes);
    return nodes;
  }

  void define(std::string_view name, Node* node) {
    check(values_.emplace(name, node).second, "\"{}\" is defined twice", name);
    if (node->fact.name.empty()) node->rename(std::string(name));
  }

  /// An initializer is read when it is first used.
  Node* value(std::string_view name) {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    const auto initializer = initializers_.find(name);
    check(initializer != initializers_.end(),
          "no input, initializer or earlier node gives a value \"{}\"", name);
    Node* node = graph_->constant(file_.read(*initializer->second));
    define(name, node);
    return node;
  }

  void import_node(const NodeProto& node) {
    const Source source = source_of(node);
    graph_->set_cursor(nullptr, {source});
    std::vector<Node*> inputs;
    const bool imported = attempt(source.type, in_quotes(source.name), [&] {
      const auto importer = importers().find(source.type);
      check_supported(importer != importers().end(), "the operator is not supported");
      check(opset_ > 0, "the model has no opset import for the default domain");
      check_supported(opset_ >= importer->second.since,
                      "opset {} is not supported; {} and later are", opset_,
                      importer->second.since);
      for (const std::string_view name : node.inputs) {
        inputs.push_back(name.empty() ? nullptr : value(name));
      }
      NodeImporter context(*graph_, &file_, node, inputs, opset_);
      const std::vector<Node*> outputs = context.finish(importer->second.import(context));
      for (int i = 0; i < count(node.outputs); ++i) {
        if (!node.outputs[i].empty()) define(node.outputs[i], outputs[i]);
      }
    });
    if (imported) return;
    for (const std::string_view name : node.outputs) {
      add_stand_in(name, inputs.empty() ? nullptr : inputs[0]);
    }
  }

  ModelFile& file_;
  const GraphProto& proto_;
  std::unique_ptr<Graph> graph_;
  int64_t opset_;
  std::unordered_map<std::string_view, const TensorProto*> initializers_;
  std::unordered_map<std::string_view, const ValueProto*> declared_;
  std::unordered_map<std::string_view, Node*> values_;
  Unsupported unsupported_;
};

bool is_initializer(const GraphProto& graph, std::string_view name) {
  return std::ranges::find(graph.initializers, name, &TensorProto::name) !=
         graph.initializers.end();
}

ModelSummary::Value summary_of(const ValueProto& value) {
  return {std::string(value.name),
          value.kind == "tensor" ? type_name(value.data_type) : std::string(value.kind),
          value.shape};
}

}  // namespace

bool has_defaults(const ModelFile& file) {
  // Before IR version 4 every initializer had to be listed as an input.
  return file.model().ir_version >= 4 &&
         std::ranges::any_of(file.graph().inputs, [&](const ValueProto& input) {
           return is_initializer(file.graph(), input.name);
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
  const auto importer = importers().find(node.op_type);
  check_supported(importer != importers().end(), "the operator is not supported");
  NodeImporter context(graph, nullptr, node, std::move(inputs), kNewestOpset);
  return context.finish(importer->second.import(context));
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
  for (const ValueProto& input : file.graph().inputs) {
    if (!is_initializer(file.graph(), input.name)) summary.inputs.push_back(summary_of(input));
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
