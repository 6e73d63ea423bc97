// Importers of the operators that find, read or write places.
#include "graph/loop.h"
#include "onnx/conditions.h"
#include "onnx/node_importer.h"
#include "ops/indexing.h"
#include "ops/reduce.h"
#include "ops/sort.h"

namespace tilecast::onnx {
namespace {

template <class Scatter>
Node* scatter(NodeImporter& n, Scatter op) {
  constexpr int kMean = 5;
  const int reduction = n.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  op.update = reduction == kMean ? Update::add : static_cast<Update>(reduction);
  if (reduction != kMean) return n.add(op, {n.input(0), n.input(1), n.input(2)});
  const auto wide = [&](int input) {
    const Term x = n.term(input);
    return is_floating(x.dtype()) ? x.widened()
                                  : x.cast(x.dtype() == DType::uint64 ? x.dtype() : DType::int64);
  };
  const auto ones = [&](int input) { return wide(input).like(1).expand({n.term(input).shape()}); };
  const Term sum = wide(0).with(op, {n.input(1), wide(2)});
  const Term terms = ones(0).with(op, {n.input(1), ones(2)});
  // The mean of integers is rounded down.
  return ((is_floating(sum.dtype()) ? sum : sum - sum % terms) / terms).cast(n.input(0)->dtype());
}

Node* scatter_elements(NodeImporter& n) {
  return scatter(n, ScatterElements{n.integer("axis", 0)});
}

/// Positions [batch, steps], in a shape that broadcasts against `rank` axes.
Term spread(const Term& positions, int batch_axis, int step_axis, int rank) {
  Dims others;
  for (const int64_t axis : iota(rank)) {
    if (axis != batch_axis && axis != step_axis) others.push_back(axis);
  }
  return (batch_axis < step_axis ? positions : positions.transpose({1, 0})).unsqueeze(others);
}

Node* tensor_scatter(NodeImporter& n) {
  const Term cache = n.term(0);
  const Term update = n.term(1);
  const int axis = normalize_axis(n.integer("axis", -2), cache.rank());
  check(axis > 0, "the axis may not be the batch's");
  Term places = update.size(axis).iota().unsqueeze({0});
  if (n.optional_input(2) != nullptr) places = places + n.term(2).reshape({cache.size(0), 1});
  if (n.choice("mode", {"linear", "circular"}) == 1) places = places % cache.size(axis);
  return cache.with(ScatterElements{axis, Update::replace, false},
                    {spread(places, 0, axis, cache.rank()).expand({update.shape()}), update});
}

Node* reverse_sequence(NodeImporter& n) {
  const Term x = n.term(0);
  const int batch = normalize_axis(n.integer("batch_axis", 1), x.rank());
  const int time = normalize_axis(n.integer("time_axis", 0), x.rank());
  check(batch != time, "the batch and the time cannot both be axis {}", time);
  const Term steps = x.size(time).iota();
  const Term lengths = lengths_within(n.term(1), x.size(time)).reshape({x.size(batch), 1});
  const Term places = select(steps < lengths, lengths - 1 - steps, steps);
  return x.with(GatherElements{time}, {spread(places, batch, time, x.rank()).expand({x.shape()})});
}

Node* nonzero(NodeImporter& n) { return n.term(0).cast(DType::boolean).nonzero(); }

Node* compress(NodeImporter& n) {
  const Term x = n.has("axis") ? n.term(0) : n.term(0).flat();
  return x.gather(n.integer("axis", 0), n.term(1).nonzero().squeeze({0}));
}

Node* one_hot(NodeImporter& n) {
  const Term depth = n.number(1, DType::int64);
  const int rank = n.term(0).rank() + 1;
  const int axis = normalize_axis(n.integer("axis", -1), rank);
  const Term given = n.term(0).cast(DType::int64).unsqueeze({axis});
  const Term index = n.opset() < 11 ? given : select(given < 0, given + depth, given);
  const Term values = n.term(2).reshape({2});
  return select(equal(index, depth.iota().unsqueeze(axes_from(1, rank - axis))), values.at(0, 1),
                values.at(0, 0));
}

Node* eye_like(NodeImporter& n) {
  const Term x = n.term(0);
  check(x.rank() == 2, "the input must have 2 axes, but has {}", x.rank());
  return equal(x.size(1).iota() - x.size(0).iota().unsqueeze({1}), n.integer("k", 0))
      .cast(n.dtype("dtype", x.dtype()));
}

/// The stable order that sorts the rows of a matrix, by their first column and then by the next.
Term sorting_order(const Term& rows) {
  if (rows->shape()[1] == 1) return rows.flat().with(ArgSort{});
  const auto sort_by_column = [&](Iteration& step) {
    const Term& order = step.carried[0];
    const Term keys = rows.gather(1, -1 - step.index).gather(0, order);
    return LoopValues{{order.gather(0, keys.with(ArgSort{}))}};
  };
  return add_loop(rows.graph(), rows.size(1), nullptr, {rows.size(0).iota()}, sort_by_column)
      .carried[0];
}

Node* unique(NodeImporter& n) {
  const int64_t axis = n.integer("axis", 0);
  const Term x = n.has("axis") ? n.term(0) : n.term(0).flat();
  const Term front = x.move_axis(axis, 0);
  const Term rows = front.reshape({front.size(0), front.numel(1)});
  const Term order = sorting_order(rows);
  const Term row = rows.gather(0, order);
  const Term before = rows.gather(0, order.gather(0, order.size(0).iota() - 1));
  const Term same = equal(row, before) | equal(equal(row, row) | equal(before, before), 0);
  const Term is_first =
      equal(same.reduce(Reduction::min, {1}).flat(), 0) | (order.size(0).iota() < 1);
  const Term starts = is_first.nonzero().flat();
  const Term runs = is_first.cast(DType::int64).with(CumSum{}, {order.like(0)}) - 1;

  Term first = order.gather(0, starts);
  Term inverse = runs.with(ScatterElements{}, {order, runs});
  Term counts = concat({starts, order.shape()}, 0).slice(0, 1, starts.size(0) + 1) - starts;
  if (!n.flag("sorted", true)) {
    const Term by_appearance = first.with(ArgSort{});
    first = first.gather(0, by_appearance);
    counts = counts.gather(0, by_appearance);
    inverse = by_appearance.with(ArgSort{}).gather(0, inverse);
  }
  n.set_output(1, first);
  n.set_output(2, inverse);
  n.set_output(3, counts);
  return x.gather(axis, first);
}

template <class Gather>
Importer gather_by(std::string_view attribute) {
  return {[=](NodeImporter& n) {
    return n.add(Gather{n.integer(attribute, 0)}, {n.input(0), n.input(1)});
  }};
}

}  // namespace

void add_indexing_importers(ImporterTable& table) {
  table.insert({
      {"Compress", {compress}},
      {"EyeLike", {eye_like}},
      {"Gather", gather_by<Gather>("axis")},
      {"GatherElements", gather_by<GatherElements>("axis")},
      {"GatherND", gather_by<GatherND>("batch_dims")},
      {"NonZero", {nonzero}},
      {"OneHot", {one_hot}},
      {"ReverseSequence", {reverse_sequence}},
      {"Scatter", {scatter_elements}},
      {"ScatterElements", {scatter_elements}},
      {"ScatterND", {[](NodeImporter& n) { return scatter(n, ScatterND{}); }}},
      {"TensorScatter", {tensor_scatter}},
      {"Unique", {unique, 1, "all NaN count as one value, the largest"}},
  });
}

}  // namespace tilecast::onnx
