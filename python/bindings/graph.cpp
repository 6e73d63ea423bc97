// tilecast._core._Graph, through which front ends in Python reach the importers and the operators.

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <tilecast/threads.h>

#include <map>
#include <variant>

#include "base/threads.h"
#include "bindings.h"
#include "format/operators.h"
#include "graph_draft.h"
#include "onnx/importer.h"
#include "ops/assemble.h"
#include "ops/eager.h"

namespace tilecast::python {
namespace {

using Attribute = std::variant<int64_t, double, std::string, std::vector<int64_t>>;
using NamedAttributes = std::map<std::string, Attribute, std::less<>>;
/// A size, or the name of a dynamic axis.
using Size = std::variant<int64_t, std::string>;
/// Nothing for an input that is left out.
using Operands = std::vector<std::optional<int>>;

std::vector<Node*> nodes_of(GraphDraft& draft, const Operands& operands) {
  std::vector<Node*> nodes;
  nodes.reserve(operands.size());
  for (const std::optional<int> number : operands) {
    nodes.push_back(number ? draft.node(*number) : nullptr);
  }
  return nodes;
}

onnx::AttributeProto to_proto(std::string_view name, const Attribute& value) {
  using Type = onnx::AttributeProto::Type;
  onnx::AttributeProto proto{.name = name};
  Type type = Type::integers;
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    type = Type::integer;
    proto.integers = {*integer};
  } else if (const auto* real = std::get_if<double>(&value)) {
    type = Type::real;
    proto.reals = {*real};
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    type = Type::text;
    proto.bytes = *text;
  } else {
    proto.integers = std::get<std::vector<int64_t>>(value);
  }
  proto.type = static_cast<int64_t>(type);
  return proto;
}

std::vector<int> add_onnx(GraphDraft& draft, const std::string& type, const Operands& inputs,
                          const NamedAttributes& attributes, int outputs) {
  onnx::NodeProto node{.op_type = type};
  node.outputs.assign(outputs, "wanted");
  for (const auto& [name, value] : attributes) node.attributes.push_back(to_proto(name, value));
  std::vector<int> numbers;
  for (Node* result : onnx::import_single_node(draft.graph(), node, nodes_of(draft, inputs))) {
    numbers.push_back(draft.number(result));
  }
  return numbers;
}

class AttributeSetter final : public Attributes {
 public:
  explicit AttributeSetter(const NamedAttributes& given) : given_(given) {}
  std::size_t used = 0;

 private:
  void visit(std::string_view name, Reference value) override {
    const auto found = given_.find(name);
    if (found == given_.end()) return;
    ++used;
    if (auto* const* integer = std::get_if<int64_t*>(&value)) {
      **integer = std::get<int64_t>(found->second);
    } else if (auto* const* real = std::get_if<double*>(&value)) {
      **real = std::get<double>(found->second);
    } else {
      const auto& list = std::get<std::vector<int64_t>>(found->second);
      *std::get<Dims*>(value) = {list.begin(), list.end()};
    }
  }

  const NamedAttributes& given_;
};

int add_operator(GraphDraft& draft, const std::string& name, const std::vector<int>& inputs,
                 const NamedAttributes& attributes) {
  AttributeSetter setter(attributes);
  Op op = tcm::operator_named(name).visited(setter);
  check(setter.used == attributes.size(), "{} lacks an attribute that was given", name);
  return draft.number(
      draft.graph().add(std::move(op), nodes_of(draft, {inputs.begin(), inputs.end()})));
}

/// It holds a copy, so that the model does not follow later writes to `value`.
int add_constant(GraphDraft& draft, const Tensor& value) {
  Graph& graph = draft.graph();
  return draft.number(
      graph.constant(evaluate(Copy{}, {&value, 1}, graph.threads(), &allocate_unpooled)));
}

std::vector<Axis> to_axes(const std::vector<Size>& shape) {
  std::vector<Axis> axes;
  for (const Size& size : shape) {
    const auto* name = std::get_if<std::string>(&size);
    axes.push_back(name != nullptr ? Axis{-1, *name} : Axis{std::get<int64_t>(size)});
  }
  return axes;
}

/// Dynamic sizes have equal names where they are proved to be equal.
std::vector<Size> sizes_of(GraphDraft& draft, int number) {
  const Node& node = *draft.node(number);
  check_supported(node.rank() >= 0, "a rank that depends on data is not supported");
  std::vector<Size> sizes;
  for (const Dim size : node.shape()) {
    sizes.push_back(size.known() ? Size(size.value()) : Size(fmt::format("#{}", size.value())));
  }
  return sizes;
}

}  // namespace

void bind_graph(nb::module_& module) {
  module.def("_onnx_operators", [] {
    nb::list operators;
    for (const auto& [name, since, limits] : onnx::list_operators()) {
      operators.append(nb::make_tuple(std::string(name), since, std::string(limits)));
    }
    return operators;
  });
  using Draft = GraphDraft;
  nb::class_<Draft>(module, "_Graph")
      .def(
          "__init__",
          [](Draft* draft, std::optional<int> threads) {
            if (threads) check_thread_count(*threads);
            new (draft) Draft(threads.value_or(get_num_threads()));
          },
          nb::arg("threads").none())
      .def("input",
           [](Draft& draft, const std::string& name, DType dtype, const std::vector<Size>& shape) {
             return draft.number(draft.graph().add_input({name, dtype, to_axes(shape)}));
           })
      .def("output",
           [](Draft& draft, const std::string& name, int node, const std::vector<Size>& shape) {
             draft.graph().add_output({.name = name, .shape = to_axes(shape)}, draft.node(node));
           })
      .def("constant", add_constant)
      .def("onnx", add_onnx)
      .def("operator", add_operator)
      .def("set_source",
           [](Draft& draft, const std::string& type, const std::string& name) {
             draft.graph().set_cursor(nullptr, {{type, name}});
           })
      .def("name",
           [](Draft& draft, int node, const std::string& name) {
             if (draft.node(node)->fact.name.empty()) draft.node(node)->rename(name);
           })
      .def("dtype", [](Draft& draft, int node) { return to_string(draft.node(node)->dtype()); })
      .def("shape", sizes_of);
}

}  // namespace tilecast::python
