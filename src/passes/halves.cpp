// Networks of 16-bit floats compute in float32, and weights that fit in 16 bits are stored so.
#include <algorithm>
#include <unordered_map>

#include "base/half.h"
#include "expr/rebuild.h"
#include "ops/assemble.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/linear_quantization.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/resize.h"
#include "passes/passes.h"

namespace tilecast {
namespace {

bool has_matrix_of_weights(const Node& node) {
  return node.op.as<MatMul>() != nullptr && node.inputs[1]->is_constant() &&
         node.inputs[1]->rank() == 2 && node.inputs[1]->fact.constant.numel() > 0;
}

/// Gives each node a float32 twin, and leaves a rounding of that in its place for the users that
/// have none.
class Widener {
 public:
  explicit Widener(Graph& graph) : graph_(graph), b_(graph) {}

  void visit(Node& node) {
    if (!gains_twin(node)) return;
    graph_.set_cursor(&node, node.sources);
    std::vector<Node*> inputs = node.inputs;
    for (int i = 0; i < count(inputs); ++i) {
      if (i != 1 || !has_matrix_of_weights(node)) inputs[i] = wide(inputs[i]);
    }
    Node* twin = nullptr;
    if (const auto* map = node.op.as<Elementwise>()) {
      const Expr expr = rebuild(map->expr.code(), true);
      const bool idle = expr.code().size() == 1 && inputs.size() == 1;
      twin = idle ? inputs[0] : b_.add(Elementwise{expr}, inputs);
    } else {
      twin = b_.add(node.op, inputs);
    }
    Node* stand_in = b_.cast(twin, node.dtype());
    if (stand_in != twin) twins_[stand_in] = twin;
    graph_.replace(&node, stand_in);
  }

 private:
  bool gains_twin(const Node& node) const {
    const auto is_narrow = [](const Node* x) { return is_half(x->dtype()); };
    if (!node.op || std::ranges::none_of(node.inputs, is_narrow)) return false;
    const Op& op = node.op;
    // A cast to 16 bits that the model asks for stays a rounding.
    if (const auto* map = op.as<Elementwise>())
      return map->primitive() != Fn::cast || !is_narrow(&node);
    if (op.needs_float32() || op.as<Reduce>() != nullptr || op.as<QuantizeLinear>() != nullptr ||
        op.as<DequantizeLinear>() != nullptr) {
      return true;
    }
    // What only moves data does so in the form that it finds. Tables and caches thus stay narrow.
    const auto has_twin = [&](const Node* x) { return twins_.contains(x); };
    const auto is_at_hand = [&](const Node* x) {
      return !is_narrow(x) || x->is_constant() || has_twin(x);
    };
    return (op.moves(0) || op.as<Pad>() != nullptr || op.as<Resize>() != nullptr) &&
           std::ranges::any_of(node.inputs, has_twin) &&
           std::ranges::all_of(node.inputs, is_at_hand);
  }

  Node* wide(Node* x) {
    if (const auto found = twins_.find(x); found != twins_.end()) return found->second;
    return is_half(x->dtype()) ? b_.cast(x, DType::float32) : x;
  }

  Graph& graph_;
  Builder b_;
  std::unordered_map<const Node*, Node*> twins_;
};

template <class Half>
bool survives(std::span<const float> values) {
  // Ordinary float32 weights fail in the first run.
  constexpr int64_t kRun = 256;
  const int64_t size = std::ssize(values);
  for (int64_t start = 0; start < size; start += kRun) {
    const int64_t end = std::min(start + kRun, size);
    int changed = 0;
#pragma omp simd reduction(| : changed)
    for (int64_t i = start; i < end; ++i) {
      changed |= static_cast<float>(Half(values[i])) != values[i] ? 1 : 0;
    }
    if (changed != 0) return false;
  }
  return true;
}

Node* narrow_weights(const Match& m, Patch& p) {
  // Fewer stay in the cache as they are.
  constexpr int64_t kFewest = 4096;
  std::vector<Node*> inputs = m.root()->inputs;
  const Tensor& weights = inputs[1]->fact.constant;
  const Layout& layout = weights.layout();
  if (weights.dtype() != DType::float32 || weights.numel() < kFewest ||
      !layout.permuted(layout.axis_order()).is_contiguous()) {
    return nullptr;
  }
  const std::span values(weights.data<float>(), weights.numel());
  const bool brain = survives<BFloat16>(values);
  if (!brain && !survives<Float16>(values)) return nullptr;
  inputs[1] = p.cast(inputs[1], brain ? DType::bfloat16 : DType::float16);
  return p.add(m.root()->op, inputs);
}

}  // namespace

void widen_halves(Graph& graph) {
  const auto is_narrow_product = [](const Node& node) {
    return node.op && node.op.epilogue() != nullptr && is_half(node.inputs[0]->dtype());
  };
  if (std::ranges::none_of(graph.nodes(), is_narrow_product)) return;
  Widener widener(graph);
  for (Node& node : graph.nodes()) widener.visit(node);
  graph.set_cursor(nullptr);
  graph.erase_all_unused();
}

std::vector<Rule> half_weight_rules() {
  const auto is_weighted = [](const Node& node) {
    return has_matrix_of_weights(node) || node.op.as<Conv>() != nullptr;
  };
  return {{"half_weights", Pattern::inner(is_weighted, {any(), any_constant()}), narrow_weights}};
}

}  // namespace tilecast
