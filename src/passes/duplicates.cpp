// Keeps one of each set of equal constants, and of equal operators on the same inputs.
#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "base/text.h"
#include "passes/passes.h"
#include "tensor/storage.h"

namespace tilecast {
namespace {

/// The stretch of memory that holds a tensor's elements.
std::string_view memory_of(const Tensor& tensor) {
  const auto [low, high] = tensor.layout().extent();
  const int64_t size = size_of(tensor.dtype());
  return {reinterpret_cast<const char*>(tensor.storage()->data()) + low * size,
          static_cast<std::size_t>((high - low) * size)};
}

/// Equal for nodes that are equal. For constants it covers only the start of the data, which tells
/// nearly all weights apart without a pass over them.
std::string key_of(const Node& node) {
  constexpr std::size_t kSample = 1024;
  if (node.op) {
    return to_string(node.op) + join(node.inputs, [](const void* input) { return input; });
  }
  if (node.fact.elements) {
    return fmt::format("{} {} ", node.dtype(), node.shape()) +
           join(*node.fact.elements, [](Dim element) {
             return fmt::format("{}{}", element.known() ? "" : "#", element.value());
           });
  }
  const Tensor& value = node.fact.constant;
  const std::string_view sample = memory_of(value).substr(0, kSample);
  return fmt::format("{} {} {} {}", value.dtype(), value.shape(), value.strides(),
                     XXH3_64bits(sample.data(), sample.size()));
}

}  // namespace

void merge_duplicates(Graph& graph) {
  std::unordered_map<std::string, std::vector<Node*>> seen;
  for (Node& node : graph.nodes()) {
    if (!node.op && !node.fact.elements && !node.is_constant()) continue;
    std::vector<Node*>& alike = seen[key_of(node)];
    const auto twin = std::ranges::find_if(alike, [&](const Node* other) {
      return !node.is_constant() ||
             memory_of(node.fact.constant) == memory_of(other->fact.constant);
    });
    if (twin == alike.end()) {
      alike.push_back(&node);
    } else {
      graph.replace(&node, *twin);
    }
  }
  graph.erase_all_unused();
}

}  // namespace tilecast
