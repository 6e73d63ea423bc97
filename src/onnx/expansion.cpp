// The size of a model with its functions and bodies expanded, found without expanding them.
#include "onnx/expansion.h"

#include <unordered_map>

#include "base/limits.h"
#include "onnx/scope.h"

namespace tilecast::onnx {
namespace {

/// Functions that call each other twice can make billions of a few nodes, so each is counted once.
class ExpansionCounter {
 public:
  explicit ExpansionCounter(FunctionRef<const FunctionProto*(const NodeProto&)> function_for)
      : function_for_(function_for) {}

  int64_t expanded(const NodeProto& node, int depth) {
    int64_t total = 1;
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.type != static_cast<int64_t>(AttributeProto::Type::graph)) continue;
      total += expanded(parse_graph(attribute.bytes).nodes, depth + 1);
    }
    const FunctionProto* function = function_for_(node);
    if (function == nullptr) return total;
    if (!sizes_.contains(function)) sizes_.emplace(function, expanded(function->nodes, depth + 1));
    return total + sizes_.at(function);
  }

 private:
  int64_t expanded(std::span<const NodeProto> nodes, int depth) {
    check_nesting(depth);
    int64_t total = 0;
    for (const NodeProto& node : nodes) check_expansion(total += expanded(node, depth));
    return total;
  }

  FunctionRef<const FunctionProto*(const NodeProto&)> function_for_;
  std::unordered_map<const FunctionProto*, int64_t> sizes_;
};

}  // namespace

void check_expansion(int64_t nodes) {
  check_supported(nodes <= kMaxNodes, "functions and bodies may not expand to more than {} nodes",
                  kMaxNodes);
}

void check_expanded_size(std::span<const NodeProto* const> nodes,
                         FunctionRef<const FunctionProto*(const NodeProto&)> function_for) {
  ExpansionCounter counter(function_for);
  int64_t total = 0;
  for (const NodeProto* node : nodes) check_expansion(total += counter.expanded(*node, 0));
}

}  // namespace tilecast::onnx
