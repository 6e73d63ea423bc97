// Importers of constants, views and assembly.
#include "expr/formulas.h"
#include "onnx/node_importer.h"
#include "ops/assemble.h"
#include "ops/views.h"
#include "tensor/values.h"

namespace tilecast::onnx {
namespace {

/// `inputs` up to the first that is left out.
std::vector<Node*> given(std::vector<Node*> inputs) {
  inputs.erase(std::ranges::find(inputs, nullptr), inputs.end());
  return inputs;
}

Importer plain(Op op, int inputs, int64_t since = 1) {
  const auto import = [op = std::move(op), inputs](NodeImporter& n) {
    std::vector<Node*> nodes;
    while (count(nodes) < inputs) nodes.push_back(n.input(count(nodes)));
    return n.add(op, nodes);
  };
  return {import, since};
}

Node* constant(NodeImporter& n) {
  if (n.has("value_float")) return n.scalar(n.real("value_float", 0), DType::float32);
  if (n.has("value_int")) return n.constant(from_integers(std::array{n.integer("value_int")}, {}));
  if (n.has("value_ints")) return n.constant(integer_list(n.integers("value_ints")));
  if (n.has("value_floats")) {
    const std::vector<double> values = n.reals("value_floats");
    return n.constant(from_doubles(values, {count(values)}, DType::float32));
  }
  check_supported(n.has("value"), "constants of strings and sparse tensors are not supported");
  return n.constant(n.tensor("value"));
}

Node* constant_of_shape(NodeImporter& n) {
  Node* value =
      n.has("value") ? n.reshape(n.constant(n.tensor("value")), {}) : n.scalar(0, DType::float32);
  return n.add(Expand{}, {value, n.input(0)});
}

Node* slice(NodeImporter& n) {
  Node* starts = n.list_operand("starts", 1);
  Node* axes = n.list_operand("axes", 3);
  Node* steps = n.optional_input(4);
  if (starts != nullptr && axes == nullptr && steps != nullptr) {
    Node* size = n.add(ShapeOf{.multiplies = true}, {starts});
    axes = n.add(Arange{}, {n.scalar(0, DType::int64), size, n.scalar(1, DType::int64)});
  }
  return n.add(Slice{}, given({n.input(0), starts, n.list_operand("ends", 2), axes, steps}));
}

Node* split(NodeImporter& n) {
  const int64_t pieces = n.integer("num_outputs", n.outputs());
  check(pieces == n.outputs(), "num_outputs is {}, but there are {} outputs", pieces, n.outputs());
  const std::vector<Node*> inputs = given({n.input(0), n.list_operand("split", 1)});
  const auto piece = [&](int index) {
    return n.add(Split{.axis = n.integer("axis", 0), .index = index, .pieces = pieces}, inputs);
  };
  for (int index = 1; index < pieces; ++index) n.set_output(index, piece(index));
  return piece(0);
}

Node* pad(NodeImporter& n) {
  const auto mode =
      static_cast<Pad::Mode>(n.choice("mode", {"constant", "reflect", "edge", "wrap"}));
  Node* value = n.optional_input(2);
  if (value == nullptr) value = n.scalar(n.real("value", 0), n.input(0)->dtype());
  return n.add(Pad{mode},
               given({n.input(0), n.list_operand("pads", 1), value, n.optional_input(3)}));
}

Node* range(NodeImporter& n) {
  n.expect_float32_stash();
  return n.add(Arange{}, {n.input(0), n.input(1), n.input(2)});
}

Node* trilu(NodeImporter& n) {
  Node* x = n.input(0);
  check(x->rank() < 0 || x->rank() >= 2, "the input needs at least 2 axes, but has {}", x->rank());
  Node* diagonal =
      n.optional_input(1) != nullptr ? n.reshape(n.input(1), {}) : n.scalar(0, DType::int64);
  const bool upper = n.flag("upper", true);
  Node* kept =
      n.map({n.reshape(n.positions(x, -2), {-1, 1}), n.positions(x, -1), diagonal},
            [&](std::span<const Expr> in) {
              const Expr above = in[1] - in[0];
              return Expr::apply(Fn::less_equal, {upper ? in[2] : above, upper ? above : in[2]});
            });
  return n.apply(Fn::select, {kept, x, n.scalar(0, x->dtype())});
}

}  // namespace

void add_shape_importers(ImporterTable& table) {
  using N = NodeImporter;
  table.insert({
      {"Concat", {[](N& n) { return n.add(Concat{n.integer("axis")}, n.inputs()); }, 4}},
      {"Constant", {constant}},
      {"ConstantOfShape", {constant_of_shape}},
      {"Expand", plain(Expand{}, 2)},
      {"Flatten",
       {[](N& n) { return n.add(Flatten{.axis = n.integer("axis", 1)}, {n.input(0)}); }}},
      {"Pad", {pad, 2}},
      {"Range", {range}},
      {"Reshape",
       {[](N& n) {
          return n.add(Reshape{.zero_copies = !n.flag("allowzero")}, {n.input(0), n.input(1)});
        },
        5}},
      {"Shape", {[](N& n) {
         return n.add(ShapeOf{n.integer("start", 0), n.integer("end", kMaxRank)}, {n.input(0)});
       }}},
      {"Size", plain(ShapeOf{.multiplies = true}, 1)},
      {"Slice", {slice}},
      {"Split", {split, 2}},
      {"Squeeze",
       {[](N& n) { return n.add(Squeeze{}, given({n.input(0), n.list_operand("axes", 1)})); }}},
      {"Tile", plain(Repeat{}, 2, 6)},
      {"Transpose", {[](N& n) { return n.transpose(n.input(0), n.dims("perm")); }}},
      {"Trilu", {trilu}},
      {"Unsqueeze",
       {[](N& n) { return n.add(Unsqueeze{}, given({n.input(0), n.list_operand("axes", 1)})); }}},
  });
}

}  // namespace tilecast::onnx
