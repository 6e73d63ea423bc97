// Multiplies by dequantised constants as the integers that they are.
#include <algorithm>

#include "expr/formulas.h"
#include "graph/quantized.h"
#include "ops/assemble.h"
#include "ops/conv.h"
#include "ops/linear_quantization.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "passes/passes.h"

namespace tilecast {
namespace {

using Args = std::span<const Expr>;

bool is_from_bytes(const Node& node) {
  return node.op.as<DequantizeLinear>() != nullptr && node.dtype() == DType::float32 &&
         is_byte(node.inputs[0]->dtype());
}

bool are_byte_weights(const Node& node) {
  return is_from_bytes(node) && std::ranges::all_of(node.inputs, &Node::is_constant) &&
         node.shape() == node.inputs[0]->shape() && !node.shape().contains(0);
}

bool is_bare(const Node& node) {
  return (node.op.as<MatMul>() != nullptr || node.op.as<Conv>() != nullptr) &&
         node.op.epilogue()->code().size() == 1;
}

/// Whether the scale and the zero point of `weights` are the same all along `axis`.
bool is_uniform_along(const Node& weights, int axis) {
  return std::ranges::all_of(std::span(weights.inputs).subspan(1), [&](const Node* parameter) {
    const int own = axis - weights.rank() + parameter->rank();
    return own < 0 || parameter->shape()[own] == 1;
  });
}

Node* multiply_bytes(const Match& m, Patch& p) {
  const Node& x = *m.root()->inputs[0];
  const Node& weights = *m.root()->inputs[1];
  const auto* conv = m.root()->op.as<Conv>();
  if (weights.rank() < 2 || x.shape().size() < 2 || x.inputs[1]->rank() != 0 ||
      x.inputs[2]->rank() != 0) {
    return p.decline("an operand is a vector, or the input has more than one scale");
  }
  const int first = conv != nullptr ? 1 : weights.rank() - 2;
  int64_t depth = 1;
  for (int axis = first; axis < (conv != nullptr ? weights.rank() : first + 1); ++axis) {
    if (!is_uniform_along(weights, axis)) return p.decline("the scale changes within a sum");
    depth *= weights.shape()[axis].value();
  }
  if (depth > (int64_t{1} << 31) / 255 / 255) return p.decline("a sum could overflow int32");

  const Bytes a{x.inputs[0], x.inputs[2]};
  const Bytes w{weights.inputs[0], weights.inputs[2]};
  Node* scale = p.apply(Fn::mul, {x.inputs[1], weights.inputs[1]});
  if (conv != nullptr) scale = p.reshape(scale, Shape{-1} + Shape::filled(weights.rank() - 2, 1));
  Node* sums =
      conv != nullptr ? integer_conv(p, conv->window, conv->groups, a, w) : integer_matmul(p, a, w);
  return p.apply(Fn::mul, {p.cast(sums, DType::float32), scale});
}

/// Integer weights as codes, which are unsigned and as narrow as their values allow.
class Recoding {
 public:
  Recoding(Patch& p, const Node& weights) : p_(p) {
    low_ = std::min(extreme(Reduction::min, weights.inputs[0]),
                    extreme(Reduction::min, weights.inputs[2]));
    span_ = std::max(extreme(Reduction::max, weights.inputs[0]),
                     extreme(Reduction::max, weights.inputs[2])) -
            low_;
  }

  WeightFormat::Kind kind() const {
    return span_ < 16 ? WeightFormat::Kind::uint4 : WeightFormat::Kind::uint8;
  }

  bool is_middle(Node* x) const {
    const double middle = low_ + (kind() == WeightFormat::Kind::uint4 ? 8 : 128);
    return extreme(Reduction::min, x) == middle && extreme(Reduction::max, x) == middle;
  }

  Node* codes(Node* x) const {
    return p_.map({x},
                  [&](Args in) { return (in[0].cast(DType::int32) + -low_).cast(DType::uint8); });
  }

  /// The codes of [depth, columns], packed along the depth.
  Node* bytes(Node* matrix) const {
    Node* rows = p_.transpose(codes(matrix), {1, 0});
    if (kind() == WeightFormat::Kind::uint8) return rows;
    const int64_t odd = rows->shape()[1].value() % 2;
    rows = p_.add(Pad{}, {rows, p_.list({0, 0, 0, odd}), p_.scalar(0, DType::uint8)});
    Node* pairs = p_.reshape(rows, {rows->shape()[0], -1, 2});
    return p_.map({p_.slice(pairs, 2, 0, 1), p_.slice(pairs, 2, 1, 2)},
                  [](Args in) { return in[0] + in[1] * 16; });
  }

 private:
  double extreme(Reduction reduction, Node* x) const {
    return scalar_value(*p_.add(Reduce{reduction}, {x})).value_or(0);
  }

  Patch& p_;
  double low_, span_;
};

/// Floats times weights of [depth, columns], which may be a view of [blocks, block, columns].
Node* multiply_codes(const Match& m, Patch& p) {
  const Node& matrix = *m.root()->inputs[1];
  const Node& weights = matrix.op.as<Reshape>() != nullptr ? *matrix.inputs[0] : matrix;
  if (!are_byte_weights(weights) || matrix.rank() != 2 || weights.rank() < 2 ||
      weights.rank() > 3 || matrix.shape()[1] != weights.shape().back() ||
      !is_uniform_along(weights, weights.rank() - 2)) {
    return nullptr;
  }
  const Dims shape = numbers_of(matrix.shape());
  const int64_t block = weights.shape()[weights.rank() - 2].value();
  const Recoding recoding(p, weights);
  Codes codes{recoding.kind(), shape[0], block};
  if (!codes.suit_engine()) return p.decline("its blocks are no multiple of 8");
  const auto by_column = [&](Node* parameter) {
    Node* all = p.add(Expand{}, {parameter, p.list({shape[0] / block, 1, shape[1]})});
    return p.transpose(p.reshape(all, {-1, shape[1]}), {1, 0});
  };
  codes.bytes = recoding.bytes(p.reshape(weights.inputs[0], matrix.shape()));
  codes.scales = by_column(weights.inputs[1]);
  if (!recoding.is_middle(weights.inputs[2])) {
    codes.zero_points = by_column(recoding.codes(weights.inputs[2]));
  }
  return coded_matmul(p, m.root()->inputs[0], codes);
}

}  // namespace

std::vector<Rule> quantized_product_rules() {
  const auto is_matmul = [](const Node& node) {
    return is_bare(node) && node.op.as<MatMul>() != nullptr;
  };
  return {{"int8",
           Pattern::inner(is_bare, {Pattern::leaf(is_from_bytes), Pattern::leaf(are_byte_weights)}),
           multiply_bytes},
          {"coded_weights", Pattern::inner(is_matmul, {}), multiply_codes}};
}

}  // namespace tilecast
