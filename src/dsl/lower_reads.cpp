// Lowers reads: affine indices to views, and all others to gathers.
#include <algorithm>
#include <bit>
#include <functional>

#include "dsl/lowering.h"
#include "ops/affine.h"
#include "ops/assemble.h"
#include "ops/indexing.h"
#include "tensor/values.h"

namespace tilecast::dsl {
namespace {

/// The slot of each index, if they are distinct axes that each cover the tensor's own.
std::optional<Dims> plain_slots(const TermNode& read, const Frame& frame) {
  Dims slots;
  for (const Term& size : read.args[0]->shape) {
    const Term& index = read.args[slots.size() + 1];
    if (index->kind != Kind::axis || !same_size(index->args[0], size)) return std::nullopt;
    if (slots.contains(frame.slots.at(index.get()))) return std::nullopt;
    slots.push_back(frame.slots.at(index.get()));
  }
  return slots;
}

/// Those along which its affine indices move.
std::uint32_t affine_slots(const TermNode& read, const Frame& frame) {
  std::uint32_t slots = 0;
  for (const Term& index : std::span(read.args).subspan(1)) {
    if (index->affine) slots |= frame.slots_of(index->free);
  }
  return slots;
}

Dims slots_in(std::uint32_t bits) {
  Dims slots;
  for (; bits != 0; bits &= bits - 1) slots.push_back(std::countr_zero(bits));
  return slots;
}

/// Positions that are known by now need not wait for a run to be refused.
void check_positions(const Term& read, int64_t axis, const Node& index, Dim size) {
  if (!index.is_constant()) return;
  for (const int64_t at : to_integers(index.fact.constant)) {
    if (at >= 0 && !below(size, Dim(at) + 1)) continue;
    fail(ErrorKind::index, "{} can leave {}: {} can be {} on axis {}, of size {}", to_string(read),
         read->args[0]->name, to_string(read->args[axis + 1]), at, axis, size);
  }
}

}  // namespace

Value Lowering::read(const Term& term, Frame& frame) {
  const Term& source = term->args[0];
  if (const std::optional<Dims> slots = plain_slots(*term, frame)) {
    // Laid out over the reader's frame, a stage's reductions keep their axis and need no view.
    if (source->kind == Kind::stage && stages_.at(source.get()).inlines &&
        slots->size() < frame.rank() && std::ranges::is_sorted(*slots)) {
      return inline_stage(source, *slots, frame);
    }
    return {place(tensor(source), *slots, frame.rank()), frame.slots_of(term->free)};
  }

  if (std::all_of(term->args.begin() + 1, term->args.end(), std::mem_fn(&TermNode::affine))) {
    const std::uint32_t slots = frame.slots_of(term->free);
    const Dims all = iota(frame.rank());
    const int first = std::min(std::countr_zero(slots), frame.rank());
    return {view(term, frame, all.slice(first, frame.rank()), {}, {}), slots};
  }
  const std::vector<Source> outer = work_for({{"read", to_string(term)}});
  const Value elements = gather(term, frame);
  work_for(outer);
  return elements;
}

Node* Lowering::view(const Term& term, const Frame& frame, const Dims& before, const Dims& whole,
                     const Dims& after) {
  const Term& source = term->args[0];
  const int rank = count(source->shape);
  const auto [data, starts] =
      term->padded != 0 ? padded(source) : std::pair(tensor(source), Shape::filled(rank, 0));
  const std::uint32_t moving = affine_slots(*term, frame);
  const auto size_along = [&](int64_t slot) {
    return (moving >> slot & 1) != 0 ? frame.extents[slot] : 1;
  };
  std::vector<Dim> shape;
  for (const int64_t slot : before) shape.push_back(size_along(slot));
  for (const int64_t axis : whole) shape.push_back(evaluate(source->shape[axis], sizes_));
  for (const int64_t slot : after) shape.push_back(size_along(slot));
  std::vector<Node*> inputs{data, sizes(shape)};
  for (int axis = 0; axis < rank; ++axis) {
    const Term& index = term->args[axis + 1];
    const Linear line =
        index->affine ? linear(index, frame) : Linear{std::vector<Dim>(frame.rank())};
    std::vector<Dim> map;
    for (const int64_t slot : before) map.push_back(line.steps[slot]);
    for (const int64_t other : whole) map.emplace_back(other == axis ? 1 : 0);
    for (const int64_t slot : after) map.push_back(line.steps[slot]);
    map.push_back(line.start + starts[axis]);
    inputs.push_back(sizes(map));
  }
  return add(AffineView{.text = to_string(term)}, inputs);
}

Value Lowering::inline_stage(const Term& stage, const Dims& slots, const Frame& frame) {
  std::vector<int64_t> key(slots.begin(), slots.end());
  for (const Dim size : frame.extents)
    key.insert(key.end(), {size.known() ? -1 : -2, size.value()});
  if (const auto found = inlined_.find({stage.get(), key}); found != inlined_.end()) {
    return found->second;
  }
  Frame own{frame.extents};
  for (int axis = 0; axis < slots.size(); ++axis) {
    own.slots[stage->axes[axis].get()] = static_cast<int>(slots[axis]);
  }
  const std::vector<Source> outer = work_for({{"compute", stage->name}});
  const Value value = lower(stages_.at(stage.get()).body, own);
  work_for(outer);
  return inlined_[{stage.get(), key}] = value;
}

Lowering::Linear Lowering::linear(const Term& index, const Frame& frame) const {
  Linear sum{std::vector<Dim>(frame.rank())};
  // What each part counts for is known once all that refer to it have been seen.
  std::map<const TermNode*, Dim> weights{{index.get(), 1}};
  const Terms parts = reachable({index}, false);
  for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
    const TermNode& term = **part;
    const Dim weight = weights[&term];
    const auto pass_on = [&](int arg, Dim share) {
      Dim& total = weights[term.args[arg].get()];
      total = total + weight * share;
    };
    if (weight == 0) continue;
    if (term.is_size()) {
      sum.start = sum.start + weight * evaluate(*part, sizes_);
    } else if (term.kind == Kind::axis) {
      sum.steps[frame.slots.at(&term)] = weight;
    } else if (term.fn == Fn::mul) {
      const int factor = term.args[0]->is_size() ? 0 : 1;
      pass_on(1 - factor, evaluate(term.args[factor], sizes_));
    } else {
      pass_on(0, term.fn == Fn::neg ? -1 : 1);
      if (term.fn != Fn::neg) pass_on(1, term.fn == Fn::sub ? -1 : 1);
    }
  }
  return sum;
}

const std::pair<Node*, Shape>& Lowering::padded(const Term& source) {
  if (const auto found = padded_.find(source.get()); found != padded_.end()) return found->second;
  const int rank = count(source->shape);
  std::vector<Dim> margins(2 * source->shape.size());
  for (const Term& read : padded_reads_) {
    for (int axis = 0; read->args[0] == source && axis < rank; ++axis) {
      if ((read->padded >> axis & 1) == 0) continue;
      const Term& index = read->args[axis + 1];
      Frame frame;
      for (const TermNode* one : index->free) {
        frame.slots[one] = frame.rank();
        frame.extents.push_back(extent(*one));
      }
      const Linear line = linear(index, frame);
      Dim low = line.start;
      Dim high = line.start;
      for (int slot = 0; slot < frame.rank(); ++slot) {
        const Dim reach = line.steps[slot] * max(frame.extents[slot] - 1, 0);
        low = low + min(reach, 0);
        high = high + max(reach, 0);
      }
      margins[axis] = max(margins[axis], 0 - low);
      margins[rank + axis] =
          max(margins[rank + axis], high + 1 - evaluate(source->shape[axis], sizes_));
    }
  }
  Node* node = add(Pad{}, {tensor(source), sizes(margins), scalar(0, source->dtype)});
  return padded_[source.get()] = {node, Shape(margins.begin(), margins.begin() + rank)};
}

Value Lowering::gather(const Term& term, Frame& frame) {
  const std::uint32_t moving = affine_slots(*term, frame);
  Dims axes;
  std::vector<Value> indices;
  std::uint32_t picked = 0;
  bool independent = true;
  for (const Term& index : std::span(term->args).subspan(1)) {
    if (index->affine) continue;
    const int64_t axis = &index - &term->args[1];
    const Value value = indices.emplace_back(lower(index, frame));
    check_positions(term, axis, *value.node, evaluate(term->args[0]->shape[axis], sizes_));
    axes.push_back(axis);
    independent = independent && (value.slots & (picked | moving)) == 0;
    picked |= value.slots;
  }
  // Resampling goes an axis at a time. Indices from data might pick too little for that to pay.
  const auto reads = std::ranges::count(reachable({term}, false), Kind::read, &TermNode::kind);
  if (independent && (axes.size() == 1 || reads == 1)) {
    const std::uint32_t earlier = (picked & -picked) - 1;
    Dims done = slots_in(moving & earlier);
    const Dims after = slots_in(moving & ~earlier);
    Node* elements = view(term, frame, done, axes, after);
    for (const auto& [node, slots] : indices) {
      elements = add(Gather{done.size(), false}, {elements, unplace(node, slots_in(slots), frame)});
      done = done + slots_in(slots);
    }
    return {place(elements, done + after, frame.rank()), picked | moving};
  }

  // Slots that the affine indices move along too are batch axes, and the rest of theirs are slices.
  const Dims batch = slots_in(picked & moving);
  const Dims positions = batch + slots_in(picked & ~moving);
  const Dims slices = slots_in(moving & ~picked);
  std::vector<Node*> columns;
  columns.reserve(indices.size());
  for (const Value& index : indices) {
    Node* wide = unplace(cast(index.node, DType::int64), positions, frame);
    columns.push_back(add(Unsqueeze{}, {wide, list({-1})}));
  }
  Node* table = view(term, frame, batch, axes, slices);
  Node* elements = add(GatherND{batch.size(), false}, {table, add(Concat{-1}, columns)});
  return {place(elements, positions + slices, frame.rank()), picked | moving};
}

}  // namespace tilecast::dsl
