// Applies an elementwise operator to each piece of a concatenation instead of to the whole. Each
// then writes its result in place, and the pieces are not copied first.
#include <algorithm>

#include "layout/axes.h"
#include "ops/assemble.h"
#include "ops/elementwise.h"
#include "passes/passes.h"

namespace tilecast {
namespace {

/// Whether `constant` spans an axis, other than `joined`, on which `piece` may have size 1.
bool may_broadcast(const Node& constant, const Node& piece, int joined) {
  const int added = piece.shape().size() - constant.rank();
  for (int axis = added; axis < piece.rank(); ++axis) {
    const Dim size = constant.shape()[axis - added];
    if (axis != joined && size != 1 && size != piece.shape()[axis]) return true;
  }
  return false;
}

Node* map_pieces(const Node& node, Node* whole, Patch& p) {
  constexpr std::size_t kMostPieces = 8;
  const int axis = normalize_axis(whole->op.as<Concat>()->axis, whole->shape().size());
  const auto is_fixed = [&](const Node* input) { return input == whole || input->is_constant(); };
  if (!whole->only_used_by(&node) || whole->inputs.size() > kMostPieces ||
      node.shape() != whole->shape() || !std::ranges::all_of(node.inputs, is_fixed)) {
    return nullptr;
  }
  std::vector<Node*> pieces;
  Dim start = 0;
  for (Node* piece : whole->inputs) {
    const Dim end = start + piece->shape()[axis];
    // A constant must not broadcast a piece that the concatenation would have refused.
    for (const Node* input : node.inputs) {
      if (input != whole && may_broadcast(*input, *piece, axis)) return nullptr;
    }
    std::vector<Node*> inputs = node.inputs;
    for (Node*& input : inputs) {
      const int own_axis = axis - (whole->rank() - input->rank());
      if (input == whole) {
        input = piece;
      } else if (own_axis >= 0 && input->shape()[own_axis] != 1) {
        if (!end.known()) return nullptr;
        input = p.slice(input, own_axis, start, end);
      }
    }
    pieces.push_back(p.add(node.op, inputs));
    start = end;
  }
  return p.add(whole->op, pieces);
}

Node* split_over_concat(const Match& m, Patch& p) {
  const std::vector<Node*>& inputs = m.root()->inputs;
  const auto whole = std::ranges::find_if(
      inputs, [](const Node* input) { return input->op.as<Concat>() != nullptr; });
  return whole != inputs.end() ? map_pieces(*m.root(), *whole, p) : nullptr;
}

}  // namespace

std::vector<Rule> concat_rules() {
  return {{"concat_pieces", op<Elementwise>(), split_over_concat}};
}

}  // namespace tilecast
