// Lowers reads: affine indices to views, and all others to gathers.
#include <algorithm>
#include <bit>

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

  const int rank = count(source->shape);
  const auto [data, starts] =
      term->padded != 0 ? padded(source) : std::pair(tensor(source), Shape::filled(rank, 0));
  Dims gathered;
  std::uint32_t slots = 0;
  for (int axis = 0; axis < rank; ++axis) {
    const Term& index = term->args[axis + 1];
    if (index->affine) slots |= frame.slots_of(index->free);
    if (!index->affine) gathered.push_back(axis);
  }
  // The view has the frame's slots, and then the axes that are gathered along.
  const int first = gathered.empty() ? std::min(std::countr_zero(slots), frame.rank()) : 0;
  std::vector<Dim> shape;
  for (int slot = first; slot < frame.rank(); ++slot) {
    shape.push_back((slots >> slot & 1) != 0 ? frame.extents[slot] : 1);
  }
  for (const int64_t axis : gathered) shape.push_back(evaluate(source->shape[axis], sizes_));
  std::vector<Node*> inputs{data, sizes(shape)};
  for (int axis = 0; axis < rank; ++axis) {
    const Term& index = term->args[axis + 1];
    const Linear line =
        index->affine ? linear(index, frame) : Linear{std::vector<Dim>(frame.rank())};
    std::vector<Dim> map(line.steps.begin() + first, line.steps.end());
    for (const int64_t other : gathered) map.emplace_back(other == axis ? 1 : 0);
    map.push_back(line.start + starts[axis]);
    inputs.push_back(sizes(map));
  }
  const Value view{add(AffineView{.text = to_string(term)}, inputs), slots};
  if (gathered.empty()) return view;
  const std::vector<Source> outer = work_for({{"read", to_string(term)}});
  const Value elements = gather(term, view, gathered, frame);
  work_for(outer);
  return elements;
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

Value Lowering::gather(const Term& term, Value table, const Dims& axes, Frame& frame) {
  const int rank = frame.rank();
  std::vector<Value> indices;
  std::uint32_t picked = 0;
  for (const int64_t axis : axes) {
    picked |= indices.emplace_back(lower(term->args[axis + 1], frame)).slots;
    check_positions(term, axis, *indices.back().node, evaluate(term->args[0]->shape[axis], sizes_));
  }
  const std::uint32_t slots = table.slots | picked;
  const auto expand = [&](Node* x, std::uint32_t along, int own_axes) {
    std::vector<Dim> shape(rank + own_axes, 1);
    for (int slot = 0; slot < rank; ++slot) {
      if ((along >> slot & 1) != 0) shape[slot] = frame.extents[slot];
    }
    return add(Expand{}, {x, sizes(shape)});
  };
  std::vector<Node*> columns;
  columns.reserve(indices.size());
  for (const Value& index : indices) {
    Node* wide = axes.size() > 1 ? cast(index.node, DType::int64) : index.node;
    columns.push_back(expand(add(Unsqueeze{}, {wide, list({-1})}), picked, 1));
  }
  Node* data = expand(table.node, slots, axes.size());
  if (axes.size() > 1) {
    return {add(GatherND{rank, false}, {data, expand(add(Concat{-1}, columns), slots, 1)}), slots};
  }
  Node* elements = add(GatherElements{rank, false}, {data, expand(columns[0], slots, 1)});
  return {add(Squeeze{}, {elements, list({-1})}), slots};
}

}  // namespace tilecast::dsl
