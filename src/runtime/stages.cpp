// A compiled graph, cut wherever a shape or a branch depends on data, and around each loop.
#include "runtime/stages.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_map>

#include "layout/axes.h"
#include "ops/assemble.h"
#include "ops/control.h"

namespace tilecast {
namespace {

/// Passes wishes for memory orders back from the outputs. The last user to run has its way.
void spread_wishes(std::vector<StagedGraph::Entry>& entries) {
  for (const StagedGraph::Entry& entry : entries | std::views::reverse) {
    for (int i = 0; i < count(entry.inputs); ++i) {
      StagedGraph::Entry& input = entries[entry.inputs[i]];
      if (!input.wish.empty() || input.node->rank() < 0) continue;
      input.wish = entry.node->op.wish(i, input.node->rank(), entry.wish);
    }
  }
}

class Cutter {
 public:
  explicit Cutter(StagedGraph& graph)
      : graph_(graph),
        stage_of_(graph.entries.size(), -1),
        slot_of_(graph.entries.size(), -1),
        place_in_inputs_(graph.entries.size()) {
    graph_.stages.emplace_back();
    for (int node = 0; node < count(graph.entries); ++node) {
      if (is<Choose>(node)) last_choice_[graph.entries[node].inputs[0]] = node;
    }
    graph_.has_choices = !last_choice_.empty();
  }

  void add_input(int node) { slot_of_[node] = graph_.slots++; }

  void add_operator(int node) {
    if (is<LoopStart>(node)) return start_loop(node);
    if (is<Carried>(node)) return add_carried(node);
    if (is<LoopEnd>(node)) return end_loop(node);
    if (is<Collected>(node)) return add_collected(node);
    const StagedGraph::Entry& entry = graph_.entries[node];
    for (int i = 0; i < count(entry.inputs); ++i) {
      if (entry.node->op.reads_value(i) && stage_of_[entry.inputs[i]] == current()) cut();
    }
    if (graph_.stages.back().nodes.empty()) use_conditions(node);
    for (int i = 0; i < count(entry.inputs); ++i) {
      use(entry.inputs[i], entry.node->op.reads_value(i));
    }
    stage_of_[node] = current();
    graph_.stages.back().nodes.push_back(node);
    if (last_choice_.contains(node)) cut();
  }

  void add_output(int node, int slot) {
    check(open_loops_.empty(), "a loop has no end");
    const bool planned = stage_of_[node] >= 0;
    if (!planned) use(node, false);
    graph_.stages[planned ? stage_of_[node] : current()].outputs.push_back({node, slot});
  }

 private:
  template <class T>
  bool is(int node) const {
    return graph_.entries[node].node->op.as<T>() != nullptr;
  }
  int current() const { return count(graph_.stages) - 1; }
  void cut() { graph_.stages.emplace_back(); }

  /// A slot that holds `node` once `stage` has run.
  int slot_after(int stage, int node) {
    check(stage_of_[node] <= stage &&
              (stage_of_[node] >= 0 || slot_of_[node] >= 0 || !graph_.entries[node].node->op),
          "a loop reads a value before it is made");
    if (slot_of_[node] >= 0) return slot_of_[node];
    const bool planned = stage_of_[node] >= 0;
    graph_.stages[planned ? stage_of_[node] : stage].outputs.push_back({node, graph_.slots});
    if (planned) slot_of_[node] = graph_.slots;
    return graph_.slots++;
  }

  /// Brings `node` into the current stage, unless it is made there or needs no run at all.
  void use(int node, bool sets_shape) {
    if (stage_of_[node] == current() || (stage_of_[node] < 0 && slot_of_[node] < 0)) return;
    const int slot = slot_after(current(), node);
    std::vector<Stage::Transfer>& inputs = graph_.stages.back().inputs;
    int& place = place_in_inputs_[node];
    if (place >= count(inputs) || inputs[place].node != node) {
      place = count(inputs);
      inputs.push_back({node, slot});
    }
    inputs[place].sets_shape |= sets_shape;
  }

  /// Tells the stage that starts with `first` what has been decided of the choices still to come.
  void use_conditions(int first) {
    std::erase_if(last_choice_, [&](const auto& entry) { return entry.second < first; });
    for (const auto& [condition, choice] : last_choice_) use(condition, true);
  }

  void start_loop(int node) {
    graph_.has_loops = true;
    cut();
    open_loops_.emplace_back(node, current());
  }

  /// The first stage of the innermost loop, which must be the one that `start` opened.
  int first_stage_of(int start) const {
    check(!open_loops_.empty() && open_loops_.back().first == start, "loops overlap");
    return open_loops_.back().second;
  }

  void add_carried(int node) {
    const std::vector<int>& inputs = graph_.entries[node].inputs;
    const int before = first_stage_of(inputs[1]) - 1;
    const int from = slot_after(before, inputs[0]);
    graph_.stages[before].carries.push_back({from, slot_of_[node] = graph_.slots++});
  }

  void end_loop(int node) {
    const std::vector<int>& inputs = graph_.entries[node].inputs;
    Stage& last = graph_.stages.back();
    last.repeat = {node, slot_after(current(), inputs[0]), first_stage_of(inputs[1])};
    for (int i = 2; i < count(inputs); i += 2) {
      check(is<Carried>(inputs[i]), "a loop hands on a value that it does not carry");
      last.carries.push_back({slot_after(current(), inputs[i + 1]), slot_of_[inputs[i]]});
    }
    open_loops_.pop_back();
    last_stage_of_[node] = current();
    cut();
  }

  void add_collected(int node) {
    const std::vector<int>& inputs = graph_.entries[node].inputs;
    check(is<LoopEnd>(inputs[1]), "values are collected outside of a loop");
    const int last = last_stage_of_[inputs[1]];
    const int from = slot_after(last, inputs[0]);
    if (auto& repeat = graph_.stages[last].repeat) {
      repeat->collects.push_back({from, slot_of_[node] = graph_.slots++});
    }
  }

  StagedGraph& graph_;
  std::vector<int> stage_of_, slot_of_;
  std::vector<int> place_in_inputs_;             // Of the last stage that took it in.
  std::map<int, int> last_choice_;               // By its condition.
  std::map<int, int> last_stage_of_;             // By a loop's end.
  std::vector<std::pair<int, int>> open_loops_;  // The start and the first stage of each.
};

}  // namespace

StagedGraph::StagedGraph(const Graph& graph) {
  std::unordered_map<const Node*, int> numbers;
  for (const Node& node : graph.nodes()) {
    numbers[&node] = count(entries);
    Entry& entry = entries.emplace_back(&node);
    for (const Node* input : node.inputs) {
      Entry& piece = entries[entry.inputs.emplace_back(numbers.at(input))];
      if (piece.concat < 0 && input->op && node.op.as<Concat>() != nullptr) {
        piece.concat = count(entries) - 1;
      }
    }
  }
  for (const Port& output : graph.outputs()) {
    entries[numbers.at(output.node)].wish = iota(std::max(output.node->rank(), 0));
  }
  spread_wishes(entries);

  Cutter cutter(*this);
  for (const Port& input : graph.inputs()) cutter.add_input(numbers.at(input.node));
  first_inner_slot = slots += count(graph.outputs());
  for (int node = 0; node < count(entries); ++node) {
    if (entries[node].node->op) cutter.add_operator(node);
  }
  int slot = count(graph.inputs());
  for (const Port& output : graph.outputs()) cutter.add_output(numbers.at(output.node), slot++);
}

}  // namespace tilecast
