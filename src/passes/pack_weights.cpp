// Puts constant weights in the form that their kernels read.
#include <map>

#include "ops/eager.h"
#include "passes/passes.h"

namespace tilecast {

void pack_weights(Graph& graph) {
  WeightArena arena;
  // Weights that several operators share are packed once. An entry goes with its weights.
  std::map<const Node*, std::map<std::string, Node*>> packed;
  const auto pack = [&](const Match& match, Patch& patch) -> Node* {
    const Node& node = *match.root();
    const std::vector<const Fact*> facts = facts_of(node.inputs);
    const std::optional<Packing> packing = node.op.pack(Inference(facts, &graph.dims()));
    if (!packing) return nullptr;
    std::vector<Node*> inputs = node.inputs;
    const Node* weights = inputs[1];
    Node*& panels = packed[weights][to_string(packing->packer)];
    if (panels == nullptr) {
      panels =
          patch.constant(evaluate(packing->packer, {&weights->fact.constant, 1}, graph.threads(),
                                  [&](int64_t bytes) { return arena.allocate(bytes); }));
      panels->rename(std::string(weights->fact.name));
    }
    inputs[1] = panels;
    if (weights->only_used_by(&node)) packed.erase(weights);
    return patch.add(packing->consumer, inputs);
  };
  const Rule rule{"pack", Pattern::inner(nullptr, {any(), any_constant()}), pack};
  std::vector<Declined> declined;
  apply_rules(graph, {&rule, 1}, declined);
}

}  // namespace tilecast
