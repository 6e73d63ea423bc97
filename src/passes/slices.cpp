// Moves slices up through operators that work row by row, so that unread rows are never computed.
#include <algorithm>
#include <limits>

#include "ops/indexing.h"
#include "passes/passes.h"
#include "passes/plain_slice.h"

namespace tilecast {
namespace {

constexpr int64_t kToTheEnd = std::numeric_limits<int64_t>::max();

Node* through_rows(const Node& node, const PlainSlice& slice, Patch& p) {
  const std::vector<const Fact*> facts = facts_of(node.inputs);
  const Inference in(facts, nullptr);
  const int from_end = node.rank() - slice.axis;
  if (from_end <= node.op.whole_axes(in, 0)) return nullptr;
  std::vector<Node*> inputs = node.inputs;
  for (int i = 0; i < count(inputs); ++i) {
    const int axis = in.rank(i) - from_end;
    if (axis < 0 || from_end <= node.op.whole_axes(in, i) || in.shape(i)[axis] == 1) continue;
    if (in.shape(i)[axis] != node.shape()[slice.axis]) {
      return p.decline("the operands are not proved to agree on the sliced axis");
    }
    inputs[i] = p.slice(inputs[i], axis, slice.start, slice.end);
  }
  return p.add(node.op, inputs);
}

/// A reshape keeps an axis that has the same size, and as many elements within each of its rows.
Node* through_reshape(const Node& node, const Node& sliced, const PlainSlice& slice, Patch& p) {
  const Shape& from = node.inputs[0]->shape();
  const Shape& to = node.shape();
  const Dim row = product(to.slice(slice.axis + 1, to.size()));
  if (!row.known() || !to[slice.axis].known() ||
      !std::ranges::all_of(sliced.shape(), &Dim::evaluable))
    return nullptr;
  for (int axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != to[slice.axis] || product(from.slice(axis + 1, from.size())) != row) continue;
    return p.reshape(p.slice(node.inputs[0], axis, slice.start, slice.end), sliced.shape());
  }
  return nullptr;
}

Node* move_slice(const Match& m, Patch& p) {
  Node* root = m.root();
  const Node& node = *root->inputs[0];
  const std::optional<PlainSlice> slice = plain_slice(*root);
  if (!slice || !node.op || node.pins > 0 || node.shape()[slice->axis] == 1) return nullptr;
  const auto is_alike = [&](const Node* user) {
    return plain_slice(*user) == slice && (!user->users.empty() || user->pins > 0);
  };
  if (!std::ranges::all_of(node.users, is_alike)) return nullptr;

  Node* moved = nullptr;
  if (const auto* transpose = node.op.as<Transpose>()) {
    const int64_t axis = transpose->permutation(node.rank())[slice->axis];
    moved = p.add(node.op, {p.slice(node.inputs[0], axis, slice->start, slice->end)});
  } else {
    moved = node.op.as<Reshape>() != nullptr ? through_reshape(node, *root, *slice, p)
                                             : through_rows(node, *slice, p);
  }
  for (Node* user : node.users) {
    if (moved != nullptr && user != root) p.replace_too(user, moved);
  }
  return moved;
}

/// One constant index is a slice, where there is something to move it through.
Rule index_as_slice() {
  const Pattern x = any();
  const Pattern index = any_constant();
  return {"slices", op<Gather>({x, index}), [=](const Match& m, Patch& p) -> Node* {
            if (m[index]->rank() != 0 || !m[x]->op || !m[x]->only_used_by(m.root())) return nullptr;
            const int axis = normalize_axis(m.root()->op.as<Gather>()->axis, m[x]->shape().size());
            const std::vector<const Fact*> facts = facts_of(m[x]->inputs);
            if (m[x]->rank() - axis <= m[x]->op.whole_axes(Inference(facts, nullptr), 0)) {
              return nullptr;
            }
            const int64_t at = to_integers(m[index]->fact.constant)[0];
            // An index that may be out of range stays, to be reported as such.
            const Dim size = m[x]->shape()[axis];
            if (at != 0 && at != -1 && !(below(at, size) && below(-1 - at, size))) return nullptr;
            if (size == 0) return nullptr;
            return p.add(Squeeze{},
                         {p.slice(m[x], axis, at, at == -1 ? kToTheEnd : at + 1), p.list({axis})});
          }};
}

}  // namespace

std::vector<Rule> slice_rules() { return {index_as_slice(), {"slices", op<Slice>(), move_slice}}; }

}  // namespace tilecast
