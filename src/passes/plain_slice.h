// A Slice of one axis, with constant bounds and a step of 1.
#pragma once

#include "graph/graph.h"
#include "ops/views.h"
#include "tensor/values.h"

namespace tilecast {

struct PlainSlice {
  int axis;
  int64_t start;  ///< As given: it may count from the end, or lie beyond it.
  int64_t end;

  friend bool operator==(const PlainSlice&, const PlainSlice&) = default;
};

inline std::optional<PlainSlice> plain_slice(const Node& node) {
  if (node.op.as<Slice>() == nullptr || node.rank() < 1) return std::nullopt;
  std::array<int64_t, 5> operands{0, 0, 0, 0, 1};
  for (int i = 1; i < std::min(count(node.inputs), count(operands)); ++i) {
    const Tensor& value = node.inputs[i]->fact.constant;
    if (!value.defined() || value.numel() != 1) return std::nullopt;
    operands[i] = to_integers(value)[0];
  }
  if (operands[4] != 1) return std::nullopt;
  return PlainSlice{normalize_axis(operands[3], node.rank()), operands[1], operands[2]};
}

}  // namespace tilecast
