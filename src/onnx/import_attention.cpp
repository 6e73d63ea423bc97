// The importer of Attention.
#include <cmath>
#include <limits>

#include "expr/formulas.h"
#include "onnx/node_importer.h"
#include "ops/assemble.h"
#include "ops/attention.h"
#include "ops/views.h"

namespace tilecast::onnx {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// [batch, length, heads * depth] as [batch, heads, length, depth]. Four axes are that already.
Node* split_heads(NodeImporter& n, int index, std::string_view heads) {
  Node* x = n.input(index);
  n.ignore(heads);
  if (x->shape().size() == 4) return x;
  check(x->rank() == 3, "input {} must have 3 or 4 axes, but has {}", index + 1, x->rank());
  Node* split = n.add(Reshape{.zero_copies = true}, {x, n.list({0, 0, n.integer(heads), -1})});
  return n.transpose(split, {0, 2, 1, 3});
}

/// Keys beyond a mask's last column are masked.
Node* pad_mask(NodeImporter& n, Node* mask, Node* k) {
  Node* missing = n.apply(Fn::sub, {n.size(k, 2), n.size(mask, -1)});
  Node* pads =
      n.add(Concat{},
            {n.list({0}), n.reshape(n.apply(Fn::max, {missing, n.scalar(0, DType::int64)}), {1})});
  Node* value = n.scalar(mask->dtype() == DType::boolean ? 0 : kMasked, mask->dtype());
  return mask->shape().empty() || mask->shape().back() == k->shape()[2]
             ? mask
             : n.add(Pad{}, {mask, pads, value, n.list({-1})});
}

Node* attention(NodeImporter& n) {
  n.ignore("qk_matmul_output_mode");  // It concerns the fourth output, which is refused.
  check_supported(n.integer("softmax_precision", 1) == 1 && n.integer("left_window_size", -1) < 0 &&
                      n.integer("right_window_size", -1) < 0,
                  "windows and a softmax_precision other than float32 are not supported");
  check_supported(n.optional_input(4) == nullptr && n.optional_input(5) == nullptr &&
                      n.optional_input(6) == nullptr,
                  "a key-value cache is not supported");
  const DType dtype = n.input(0)->dtype();
  check_supported(dtype != DType::float64, "float64 is not supported");
  const auto widened = [&](Node* x) {
    return is_floating(x->dtype()) ? n.cast(x, DType::float32) : x;
  };
  Node* q = widened(split_heads(n, 0, "q_num_heads"));
  Node* k = widened(split_heads(n, 1, "kv_num_heads"));
  std::vector<Node*> inputs{q, n.transpose(k, {0, 1, 3, 2}),
                            widened(split_heads(n, 2, "kv_num_heads"))};
  const auto operand = [&](Node* node) {
    inputs.push_back(node);
    return Expr::input(count(inputs) - Attention::kOwnInputs, node->dtype());
  };

  Expr score = Expr::input(0, DType::float32);
  if (const Dim depth = q->shape()[3]; n.has("scale") || depth.known()) {
    score = score * n.real("scale", 1 / std::sqrt(static_cast<double>(depth.value())));
  } else {
    score = score / operand(n.apply(Fn::sqrt, {n.cast(n.size(q, 3), DType::float32)}));
  }
  if (const double cap = n.real("softcap", 0); cap > 0) {
    score = Expr::apply(Fn::tanh, {score / score.like(cap)}) * cap;
  }
  const auto keep_only = [&](const Expr& kept) {
    score = score + select(kept, score.like(0), score.like(kMasked));
  };
  if (Node* mask = n.optional_input(3)) {
    const Expr given = operand(pad_mask(n, widened(mask), k));
    if (given.dtype() == DType::boolean) {
      keep_only(given);
    } else {
      score = score + given.cast(DType::float32);
    }
  }
  if (n.flag("is_causal")) {
    const Expr key = operand(n.cast(n.positions(k, 2), DType::int32));
    const Expr query = operand(n.reshape(n.cast(n.positions(q, 2), DType::int32), {-1, 1}));
    keep_only(Expr::apply(Fn::less_equal, {key, query}));
  }

  Node* y = n.cast(n.add(Attention{score, AttentionGuard::masked_rows, true}, inputs), dtype);
  if (n.input(0)->rank() == 4) return y;
  return n.add(Reshape{.zero_copies = true}, {n.transpose(y, {0, 2, 1, 3}), n.list({0, 0, -1})});
}

}  // namespace

void add_attention_importers(ImporterTable& table) { table.insert({"Attention", {attention, 23}}); }

}  // namespace tilecast::onnx
