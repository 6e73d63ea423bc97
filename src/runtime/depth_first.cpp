// Takes a few images at a time through a chain of convolutions.
#include "runtime/depth_first.h"

#include <algorithm>

#include "layout/axes.h"
#include "ops/conv.h"
#include "runtime/plan.h"

namespace tilecast {
namespace {

// About what the L2 caches and a fair share of L3 hold.
constexpr int64_t kCachedBytes = 4 << 20;
// Each part adds the chain's steps to the plan.
constexpr int64_t kMostParts = 64;

/// The images of one part, or 0 if the batch cannot be split or would not gain.
int64_t images_at_a_time(std::span<const ChainLink> chain) {
  const Dims& image = chain.front().inputs[0].shape();
  int64_t largest = 0;
  int64_t weights = 0;
  for (const ChainLink& link : chain) {
    const auto fits = [&](const Operand& extra) {
      return extra.rank() < image.size() || extra.shape()[0] == 1 || extra.shape()[0] == image[0];
    };
    if (link.shape.size() != image.size() || link.shape[0] != image[0] ||
        product(link.shape) == 0 ||
        !std::ranges::all_of(std::span(link.inputs).subspan(Op::kInputsBeforeEpilogue), fits)) {
      return 0;
    }
    weights += link.inputs[1].layout.numel();
    if (&link != &chain.back()) largest = std::max(largest, product(link.shape) / image[0]);
  }
  const int64_t images =
      std::max(kCachedBytes / (largest * size_of(DType::float32)), ceil_div(image[0], kMostParts));
  // Every part reads the weights again, and the chain's result leaves the cache either way.
  const bool gains =
      weights < images * largest && 2 * product(chain.back().shape) <= largest * image[0];
  return gains && images < image[0] ? images : 0;
}

}  // namespace

int chain_length(const StagedGraph& graph, std::span<const int> nodes) {
  int length = 0;
  for (const Node* before = nullptr; length < count(nodes); ++length) {
    const Node* node = graph.entries[nodes[length]].node;
    const auto* conv = node->op.as<Conv>();
    if (conv == nullptr || conv->packed_shape.empty()) break;
    if (before != nullptr &&
        (node->inputs[0] != before || before->pins > 0 || before->users.size() != 1))
      break;
    before = node;
  }
  return length;
}

std::optional<Operand> prepare_depth_first(const StagedGraph& graph,
                                           std::span<const ChainLink> chain, Schedule& schedule) {
  const int64_t images = images_at_a_time(chain);
  if (images == 0) return std::nullopt;
  const Dims& shape = chain.back().shape;
  const Operand result =
      schedule.temporary(DType::float32, Layout::dense(shape, channels_last(shape.size())));
  const int64_t parts = ceil_div(shape[0], images);
  for (int64_t index = 0; index < parts; ++index) {
    const Range part = even_part(shape[0], parts, index);
    const auto part_of = [&](Operand x) {
      if (x.rank() == shape.size() && x.shape()[0] != 1) {
        x.layout = x.layout.sliced(0, part.begin, part.size());
      }
      return x;
    };
    Operand value = part_of(chain.front().inputs[0]);
    for (const ChainLink& link : chain) {
      std::vector<Operand> inputs = link.inputs;
      inputs[0] = value;
      for (Operand& extra : std::span(inputs).subspan(Op::kInputsBeforeEpilogue)) {
        extra = part_of(extra);
      }
      if (&link == &chain.back()) {
        schedule.offer([&](const Dims& /*order*/) { return part_of(result); });
      }
      const Node& node = *graph.entries[link.node].node;
      schedule.set_origin(link.node);
      try {
        value = schedule.call(node.op, inputs);
      } catch (const Error& error) {
        throw error_in(node, error);
      }
    }
    if (value.buffer != result.buffer) schedule.copy(part_of(result), value);
  }
  return result;
}

}  // namespace tilecast
