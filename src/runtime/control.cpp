// What branches and loops do at run time: which nodes a plan needs, and which stage comes next.
#include "runtime/control.h"

#include <algorithm>
#include <cstring>

#include "ops/control.h"
#include "runtime/plan.h"
#include "tensor/storage.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

/// Nothing for the empty tensor that stands for a value which was not needed.
std::optional<bool> truth_of(const Tensor& condition) {
  if (condition.numel() != 1) return std::nullopt;
  return to_integers(condition)[0] != 0;
}

std::optional<bool> decision(const StagedGraph& graph, int condition, const Stage& stage,
                             std::span<const Tensor> slots,
                             std::span<const std::optional<int64_t>> dims) {
  const Node& node = *graph.entries[condition].node;
  if (node.is_constant()) return truth_of(node.fact.constant);
  if (!node.op && node.fact.elements) {
    const std::optional<int64_t> value = dims[node.fact.elements->at(0).value()];
    return value ? std::optional(*value != 0) : std::nullopt;
  }
  const auto input = std::ranges::find(stage.inputs, condition, &Stage::Transfer::node);
  if (input == stage.inputs.end() || !input->sets_shape) return std::nullopt;
  return truth_of(slots[input->slot]);
}

Tensor join_pieces(std::span<const Tensor> pieces) {
  Dims shape = pieces[0].shape();
  const auto rest = [](const Dims& sizes) { return sizes.slice(1, sizes.size()); };
  check(!shape.empty(), "scalars cannot be joined");
  for (const Tensor& piece : pieces.subspan(1)) {
    check(piece.dim() > 0 && rest(piece.shape()) == rest(shape),
          "an output must have one shape in all iterations, but has {} and {}", rest(shape),
          rest(piece.dim() > 0 ? piece.shape() : Dims{0}));
    shape[0] += piece.shape()[0];
  }
  const Tensor whole = empty(shape, pieces[0].dtype());
  std::byte* to = bytes_of(whole).data();
  for (const Tensor& piece : pieces) {
    const Tensor dense = piece.contiguous().cpu();
    to = std::copy_n(static_cast<const std::byte*>(dense.data_ptr()),
                     dense.numel() * size_of(dense.dtype()), to);
  }
  return whole;
}

}  // namespace

std::vector<bool> needed_nodes(const StagedGraph& graph, const Stage& stage,
                               std::span<const Tensor> slots,
                               std::span<const std::optional<int64_t>> dims) {
  std::vector<bool> needed(graph.has_choices ? graph.entries.size() : 0);
  for (int number = count(needed) - 1; number >= 0; --number) {
    const StagedGraph::Entry& entry = graph.entries[number];
    if (entry.node->pins > 0) needed[number] = true;
    if (!needed[number]) continue;
    const std::optional<bool> taken = entry.node->op.as<Choose>() != nullptr
                                          ? decision(graph, entry.inputs[0], stage, slots, dims)
                                          : std::nullopt;
    for (int i = 0; i < count(entry.inputs); ++i) {
      if (!taken || i != (*taken ? 2 : 1)) needed[entry.inputs[i]] = true;
    }
  }
  return needed;
}

/// All at once, since a loop may swap its values.
void StageWalk::move_all(std::span<const Stage::Move> moves) {
  for (const Stage::Move& move : moves) moving_.push_back(slots_[move.from]);
  for (int i = 0; i < count(moves); ++i) slots_[moves[i].to] = std::move(moving_[i]);
  moving_.clear();
}

int StageWalk::after(int stage) {
  const Stage& done = graph_.stages[stage];
  if (!done.repeat) {
    move_all(done.carries);
    return stage + 1;
  }
  for (const auto& [from, to] : done.repeat->collects) pieces_[to].push_back(slots_[from]);
  if (truth_of(slots_[done.repeat->condition]).value_or(false)) {
    move_all(done.carries);
    return done.repeat->first_stage;
  }
  try {
    for (const auto& [from, to] : done.repeat->collects) {
      slots_[to] = join_pieces(pieces_.extract(to).mapped());
    }
  } catch (const Error& error) {
    throw error_in(*graph_.entries[done.repeat->node].node, error);
  }
  return stage + 1;
}

}  // namespace tilecast
