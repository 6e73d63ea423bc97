// Importers of If, Loop, Scan and SequenceMap.
#include <algorithm>

#include "graph/loop.h"
#include "onnx/conditions.h"
#include "onnx/node_importer.h"
#include "tensor/values.h"

namespace tilecast::onnx {
namespace {

Node* set_outputs(NodeImporter& n, const std::vector<Value>& values) {
  check(count(values) >= n.outputs(), "there are {} outputs, but the body gives {}", n.outputs(),
        values.size());
  for (int i = 0; i < n.outputs(); ++i) n.set_output(i, values[i]);
  return nullptr;
}

Value either(const Term& condition, const Value& yes, const Value& no) {
  if (yes.tensor != nullptr && no.tensor != nullptr) {
    return {choose(condition, yes.tensor, no.tensor)};
  }
  check_supported(yes.sequence && no.sequence,
                  "the branches must both give a tensor or both a sequence");
  const Bundle a = yes.sequence->bundled();
  const Bundle b = no.sequence->bundled();
  return Sequence({choose(condition, a.data, b.data), choose(condition, a.shapes, b.shapes),
                   a.rank == b.rank ? a.rank : std::nullopt});
}

Node* branch(NodeImporter& n) {
  const Term condition = n.term(0);
  const GraphProto yes = n.body("then_branch");
  const GraphProto no = n.body("else_branch");
  check(yes.outputs.size() == no.outputs.size(), "the branches have {} and {} outputs",
        yes.outputs.size(), no.outputs.size());
  if (condition->is_constant()) {
    const bool taken = to_integers(condition.reshape({})->fact.constant)[0] != 0;
    return set_outputs(n, n.import_body(taken ? yes : no, {}, {}));
  }
  std::vector<Value> results = n.import_body(yes, {}, {condition});
  const std::vector<Value> others = n.import_body(no, {}, {condition});
  for (int i = 0; i < count(results); ++i) results[i] = either(condition, results[i], others[i]);
  return set_outputs(n, results);
}

/// Carries tensors and sequences through a loop as tensors alone. A sequence that the body only
/// appends to is collected, and so copied once instead of in every iteration.
class Cargo {
 public:
  Cargo(NodeImporter& n, std::vector<Value> initial) : n_(n), initial_(std::move(initial)) {
    for (const Value& value : initial_) {
      first_.push_back(count(tensors_));
      if (value.sequence) {
        const Bundle bundle = value.sequence->bundled();
        tensors_.insert(tensors_.end(), {bundle.data, bundle.shapes});
        ranks_.push_back(bundle.rank);
      } else {
        tensors_.push_back(n.term(value));
        ranks_.emplace_back();
      }
    }
    appended_.resize(initial_.size());
  }

  const std::vector<Term>& initial() const { return tensors_; }

  std::vector<Value> unpack(const std::vector<Term>& carried) const {
    std::vector<Value> values;
    values.reserve(initial_.size());
    for (int i = 0; i < count(initial_); ++i) {
      values.push_back(initial_[i].sequence ? Value(Sequence(bundle(carried, i)))
                                            : Value(carried[first_[i]]));
    }
    return values;
  }

  /// `next` starts with the next values of `carried`.
  LoopValues pack(const std::vector<Term>& carried, std::span<const Value> next) {
    LoopValues made{carried};
    std::vector<std::optional<Sequence>> added(initial_.size());
    for (int i = 0; i < count(initial_); ++i) {
      if (initial_[i].sequence) {
        added[i] = next[i].as_sequence().appended_to(bundle(carried, i));
        if (!added[i]) hand_on(next[i].as_sequence(), i, made);
      } else {
        made.carried[first_[i]] = n_.term(next[i]);
      }
    }
    for (int i = 0; i < count(initial_); ++i) {
      appended_[i].reset();
      if (!added[i]) continue;
      const Bundle start = bundle(carried, i);
      const auto is_data = [&](Node* node) { return node == start.data; };
      if (!start.data->users.empty() || !start.shapes->users.empty() ||
          std::ranges::count_if(made.carried, is_data) > 1 ||
          std::ranges::count_if(next, [&](const Value& value) {
            return value.sequence && value.sequence->appended_to(start);
          }) > 1) {
        hand_on(next[i].as_sequence(), i, made);
        continue;
      }
      const Bundle& piece = appended_[i].emplace(added[i]->bundled());
      made.pieces.insert(made.pieces.end(), {piece.data, piece.shapes});
    }
    return made;
  }

  /// Whether a sequence turned out not to keep the rank that the body was told of.
  bool lost_a_rank() { return std::exchange(lost_a_rank_, false); }

  /// The last values, and then the pieces that were not the cargo's own.
  std::vector<Value> finish(const LoopValues& last) const {
    std::vector<Value> values = unpack(last.carried);
    auto piece = last.pieces.begin();
    for (int i = 0; i < count(initial_); ++i) {
      const std::optional<Bundle>& appended = appended_[i];
      if (!appended) continue;
      Sequence whole = initial_[i].as_sequence();
      whole.append(Sequence({piece[0], piece[1], appended->rank}));
      values[i] = whole;
      piece += 2;
    }
    for (; piece != last.pieces.end(); ++piece) values.emplace_back(*piece);
    return values;
  }

 private:
  Bundle bundle(const std::vector<Term>& carried, int i) const {
    return {carried[first_[i]], carried[first_[i] + 1], ranks_[i]};
  }

  void hand_on(const Sequence& sequence, int i, LoopValues& made) {
    const Bundle next = sequence.bundled();
    made.carried[first_[i]] = next.data;
    made.carried[first_[i] + 1] = next.shapes;
    if (ranks_[i] && ranks_[i] != next.rank) {
      ranks_[i].reset();
      lost_a_rank_ = true;
    }
  }

  NodeImporter& n_;
  std::vector<Value> initial_;
  std::vector<Term> tensors_;
  std::vector<int> first_;  // Of each value among the tensors.
  std::vector<std::optional<int>> ranks_;
  std::vector<std::optional<Bundle>> appended_;
  bool lost_a_rank_ = false;
};

Node* loop(NodeImporter& n) {
  const GraphProto body = n.body("body");
  Node* trips = n.optional_input(0);
  Node* condition = n.optional_input(1);
  check(trips != nullptr || condition != nullptr,
        "with neither a count nor a condition it never ends");
  const std::vector<Value> initial = n.values(2);
  check(body.outputs.size() > initial.size(), "{} values are carried, but the body has {} outputs",
        initial.size(), body.outputs.size());
  Cargo cargo(n, initial);
  const auto iterate = [&](Iteration& step) {
    std::vector<Value> values = cargo.unpack(step.carried);
    values.insert(values.begin(), {Value(step.index), Value(step.entered.like(1))});
    values = n.import_body(body, values, {step.entered, step.index});
    if (condition != nullptr) step.goes_on = n.term(values[0]);
    LoopValues made = cargo.pack(step.carried, std::span(values).subspan(1));
    for (const Value& piece : std::span(values).subspan(1 + initial.size())) {
      made.pieces.push_back(n.term(piece).unsqueeze({0}));
    }
    return made;
  };
  while (true) {
    const LoopValues last = add_loop(n.graph(), trips, condition, cargo.initial(), iterate);
    if (!cargo.lost_a_rank()) return set_outputs(n, cargo.finish(last));
  }
}

/// `length`, once it is known to equal `other`.
Term same_length(const Term& length, const Term& other) {
  return provided(length, equal(length, other),
                  "the inputs that it steps through differ in length");
}

/// An attribute with an entry for each of `size` values, or zeros.
std::vector<int64_t> for_each_of(NodeImporter& n, std::string_view name, int size) {
  std::vector<int64_t> entries = n.has(name) ? n.integers(name) : std::vector<int64_t>(size);
  check(count(entries) == size, "{} must have {} entries, but has {}", name, size, entries.size());
  return entries;
}

/// Runs `body` on the states and on each position of the first axis of `scanned`.
LoopValues scan_first_axis(NodeImporter& n, const GraphProto& body, const std::vector<Term>& states,
                           const std::vector<Term>& scanned) {
  Term length = scanned[0].size(0);
  for (const Term& x : std::span(scanned).subspan(1)) length = same_length(length, x.size(0));
  check(body.outputs.size() >= states.size(), "there are {} states, but the body has {} outputs",
        states.size(), body.outputs.size());
  LoopValues last = add_loop(n.graph(), length, nullptr, states, [&](Iteration& step) {
    std::vector<Value> values(step.carried.begin(), step.carried.end());
    for (const Term& x : scanned) values.emplace_back(x.gather(0, step.index));
    LoopValues made;
    for (const Value& value : n.import_body(body, values, {step.entered, step.index})) {
      if (made.carried.size() < states.size()) {
        made.carried.push_back(n.term(value));
      } else {
        made.pieces.push_back(n.term(value).unsqueeze({0}));
      }
    }
    return made;
  });
  // This tells what comes after that the length is the inputs'.
  for (Term& piece : last.pieces) piece = piece.reshape({length, piece.shape(1)});
  return last;
}

/// Before opset 9 everything has a batch axis first, and each of the batch may have its own length.
LoopValues scan_batch(NodeImporter& n, const GraphProto& body, const std::vector<Term>& states,
                      const std::vector<Term>& scanned) {
  const std::vector<int64_t> backwards = for_each_of(n, "directions", count(scanned));
  const Term longest = scanned[0].size(1);
  const LoopValues all = add_loop(n.graph(), scanned[0].size(0), nullptr, {}, [&](Iteration& step) {
    const auto own = [&](const Term& x) { return x.gather(0, step.index); };
    const Term length =
        n.optional_input(0) != nullptr ? own(lengths_within(n.term(0), longest)) : longest;
    std::vector<Term> own_states;
    std::vector<Term> lines;
    std::ranges::transform(states, std::back_inserter(own_states), own);
    for (const Term& x : scanned) {
      const Term line = own(x).slice(0, 0, length);
      lines.push_back(backwards[lines.size()] != 0 ? line.flip(0) : line);
    }
    const LoopValues one = scan_first_axis(n, body, own_states, lines);
    LoopValues made;
    for (const Term& state : one.carried) made.pieces.push_back(state.unsqueeze({0}));
    for (const Term& y : one.pieces) {
      made.pieces.push_back(y.pad(0, 0, longest - length).unsqueeze({0}));
    }
    return made;
  });
  return {all.pieces};
}

Node* scan(NodeImporter& n) {
  const GraphProto body = n.body("body");
  std::vector<Term> states;
  for (const Value& value : n.values(n.opset() < 9 ? 1 : 0)) states.push_back(n.term(value));
  const int64_t inputs = n.integer("num_scan_inputs");
  check(0 < inputs && inputs <= count(states), "num_scan_inputs is {}, but there are {} inputs",
        inputs, states.size());
  std::vector<Term> scanned(states.end() - inputs, states.end());
  states.erase(states.end() - inputs, states.end());

  const std::vector<int64_t> axes = for_each_of(n, "scan_input_axes", count(scanned));
  const std::vector<int64_t> backwards = for_each_of(n, "scan_input_directions", count(scanned));
  for (int i = 0; i < count(scanned); ++i) {
    scanned[i] = (backwards[i] != 0 ? scanned[i].flip(axes[i]) : scanned[i]).move_axis(axes[i], 0);
  }
  const LoopValues last = (n.opset() < 9 ? scan_batch : scan_first_axis)(n, body, states, scanned);

  std::vector<Value> results(last.carried.begin(), last.carried.end());
  const std::vector<int64_t> places = for_each_of(n, "scan_output_axes", count(last.pieces));
  const std::vector<int64_t> prepends =
      for_each_of(n, "scan_output_directions", count(last.pieces));
  for (int i = 0; i < count(last.pieces); ++i) {
    const Term& y = last.pieces[i];
    results.emplace_back((prepends[i] != 0 ? y.flip(0) : y).move_axis(0, places[i]));
  }
  return set_outputs(n, results);
}

Node* sequence_map(NodeImporter& n) {
  const GraphProto body = n.body("body");
  const std::vector<Value> inputs = n.values(0);
  Term length = n.value(0).as_sequence().length();
  for (const Value& input : std::span(inputs).subspan(1)) {
    if (input.sequence) length = same_length(length, input.sequence->length());
  }
  std::vector<Bundle> pieces;
  const LoopValues last = add_loop(n.graph(), length, nullptr, {}, [&](Iteration& step) {
    std::vector<Value> values = inputs;
    for (Value& value : values) {
      if (value.sequence) value = Value(value.sequence->at(step.index));
    }
    LoopValues made;
    pieces.clear();
    for (const Value& value : n.import_body(body, values, {step.entered, step.index})) {
      Sequence one(n.graph(), n.term(value).dtype());
      one.append(n.term(value));
      const Bundle& piece = pieces.emplace_back(one.bundled());
      made.pieces.insert(made.pieces.end(), {piece.data, piece.shapes});
    }
    return made;
  });
  std::vector<Value> results;
  for (auto joined = last.pieces.begin(); joined != last.pieces.end(); joined += 2) {
    results.emplace_back(Sequence({joined[0], joined[1], pieces[results.size()].rank}));
  }
  return set_outputs(n, results);
}

}  // namespace

void add_control_importers(ImporterTable& table) {
  table.insert({
      {"If", {branch}},
      {"Loop", {loop, 1, "the body's condition counts only if the node has a first one"}},
      {"Scan", {scan}},
      {"SequenceMap", {sequence_map}},
  });
}

}  // namespace tilecast::onnx
