// Importers of the fused operators that ONNX Runtime's optimisers write. Each is taken apart, and
// the rewrites fuse the parts anew.
#include "base/visit_dtype.h"
#include "expr/formulas.h"
#include "layout/axes.h"
#include "onnx/import_attention.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/normalize.h"
#include "ops/reduce.h"
#include "ops/views.h"

namespace tilecast::onnx {
namespace {

constexpr double kBertEpsilon = 1e-12F;
constexpr std::string_view kNoStatistics = "no mean or inv_std_var output";

/// `x` plus an input that may be left out.
Node* plus_input(NodeImporter& n, Node* x, int index) {
  Node* addend = n.optional_input(index);
  return addend != nullptr ? n.apply(Fn::add, {x, addend}) : x;
}

/// `formula` of `x`, computed in float32 at least.
Node* widely(NodeImporter& n, Node* x, FunctionRef<Expr(const Expr&)> formula) {
  return n.map({x}, [&](std::span<const Expr> in) {
    return formula(in[0].cast(compute_dtype(x->dtype()))).cast(x->dtype());
  });
}

Node* fast_gelu(NodeImporter& n, Node* x, int bias) {
  return widely(n, plus_input(n, x, bias), [](const Expr& sum) { return tanh_gelu(sum); });
}

Node* quick_gelu(NodeImporter& n) {
  const double alpha = n.real("alpha", 1.702F);
  return widely(n, n.input(0), [&](const Expr& x) {
    return alpha == 1 ? silu(x) : x * Expr::apply(Fn::sigmoid, {x * alpha});
  });
}

Node* normalize(NodeImporter& n, Node* x, bool centers, Node* scale, Node* shift) {
  std::vector<Node*> inputs{x, scale};
  if (shift != nullptr) inputs.push_back(shift);
  return n.add(Normalize{-1, n.real("epsilon", kBertEpsilon), centers}, inputs);
}

Node* skip_norm(NodeImporter& n, bool centers) {
  Node* sum = n.apply(Fn::add, {plus_input(n, n.input(0), centers ? 4 : 3), n.input(1)});
  if (n.wants_output(3)) n.set_output(3, sum);
  return normalize(n, sum, centers, n.input(2), centers ? n.optional_input(3) : nullptr);
}

Node* embed_norm(NodeImporter& n) {
  n.ignore("mask_index_type");
  const auto rows = [&](int table, Node* ids) {
    return n.add(Gather{.wraps = false}, {n.input(table), ids});
  };
  Node* ids = n.input(0);
  Node* positions = n.optional_input(8);
  Node* sum = n.apply(
      Fn::add, {rows(2, ids), rows(3, positions != nullptr ? positions : n.positions(ids, 1))});
  if (Node* segments = n.optional_input(1)) sum = n.apply(Fn::add, {sum, rows(4, segments)});
  Node* mask = n.optional_input(7);
  if (mask == nullptr) mask = n.apply(Fn::mul, {ids, n.scalar(0, ids->dtype())});
  if (n.wants_output(1)) n.set_output(1, n.add(Reduce{}, {mask, n.list({1})}));
  if (n.wants_output(2)) n.set_output(2, sum);
  return normalize(n, sum, true, n.input(5), n.input(6));
}

Node* fused_matmul(NodeImporter& n) {
  const auto operand = [&](int index, std::string_view rows, std::string_view batch) {
    Node* x = n.input(index);
    const bool transposes = n.flag(rows);
    const bool moves_first = n.flag(batch);
    if ((!transposes && !moves_first) || x->shape().size() < 2) return x;
    const int rank = x->rank();
    Dims axes = iota(rank);
    if (moves_first) std::rotate(axes.begin(), axes.begin() + 1, axes.end() - 1);
    if (transposes) std::swap(axes[rank - 2], axes[rank - 1]);
    return n.transpose(x, axes);
  };
  Node* y =
      n.add(MatMul{}, {operand(0, "transA", "transBatchA"), operand(1, "transB", "transBatchB")});
  const double alpha = n.real("alpha", 1);
  return alpha == 1 ? y : n.apply(Fn::mul, {y, n.scalar(alpha, y->dtype())});
}

/// The activation of FusedConv and FusedGemm, which name its two parameters differently.
Node* activate(NodeImporter& n, Node* y) {
  std::vector<double> given{n.real("activation_alpha", 0), n.real("activation_beta", 0)};
  if (n.has("activation_params")) given = n.reals("activation_params");
  given.resize(2);
  const int kind = n.choice("activation", {"", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "Clip",
                                           "HardSigmoid", "HardSwish", "Elu", "Softplus"});
  if (kind == 0) return y;
  return n.map({y}, [&](std::span<const Expr> in) {
    const Expr& x = in[0];
    return std::array{relu(x),
                      leaky_relu(x, x.like(given[0])),
                      Expr::apply(Fn::sigmoid, {x}),
                      Expr::apply(Fn::tanh, {x}),
                      min(max(x, x.like(given[0])), x.like(given[1])),
                      hard_sigmoid(x, given[0], given[1]),
                      hard_swish(x),
                      elu(x, given[0]),
                      softplus(x)}[kind - 1];
  });
}

}  // namespace

void add_microsoft_importers(ImporterTable& table) {
  using N = NodeImporter;
  const auto conv = table.at("Conv").import;
  const auto gemm = table.at("Gemm").import;
  const Importer gelu{[](N& n) { return n.apply(Fn::gelu, {plus_input(n, n.input(0), 1)}); }};
  table.insert({
      // ONNX Runtime put this one into the default domain.
      {"SimplifiedLayerNormalization", {table.at("RMSNormalization").import}},
      {"com.microsoft.BiasGelu", gelu},
      {"com.microsoft.EmbedLayerNormalization", {embed_norm}},
      {"com.microsoft.FastGelu", {[](N& n) { return fast_gelu(n, n.input(0), 1); }}},
      {"com.microsoft.FusedConv", {[=](N& n) { return activate(n, plus_input(n, conv(n), 3)); }}},
      {"com.microsoft.FusedGemm", {[=](N& n) { return activate(n, gemm(n)); }}},
      {"com.microsoft.FusedMatMul", {fused_matmul}},
      {"com.microsoft.Gelu", gelu},
      {"com.microsoft.GemmFastGelu",
       {[](N& n) { return fast_gelu(n, n.add(MatMul{}, {n.input(0), n.input(1)}), 2); }}},
      {"com.microsoft.QuickGelu", {quick_gelu}},
      {"com.microsoft.SkipLayerNormalization",
       {[](N& n) { return skip_norm(n, true); }, 1, kNoStatistics}},
      {"com.microsoft.SkipSimplifiedLayerNormalization",
       {[](N& n) { return skip_norm(n, false); }, 1, kNoStatistics}},
      {"com.microsoft.TransposeMatMul", {fused_matmul}},
  });
  add_microsoft_attention_importers(table);
}

}  // namespace tilecast::onnx
