// A compiled graph, cut wherever a shape depends on data.
#include "runtime/stages.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "layout/axes.h"
#include "ops/assemble.h"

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
      : graph_(graph), stage_of_(graph.entries.size(), -1), slot_of_(graph.entries.size(), -1) {
    graph_.stages.emplace_back();
  }

  void add_input(int node) { slot_of_[node] = graph_.slots++; }

  void add_operator(int node) {
    const StagedGraph::Entry& entry = graph_.entries[node];
    for (int i = 0; i < count(entry.inputs); ++i) {
      if (entry.node->op.reads_value(i) && stage_of_[entry.inputs[i]] == current()) {
        graph_.stages.emplace_back();
      }
    }
    for (int i = 0; i < count(entry.inputs); ++i) {
      use(entry.inputs[i], entry.node->op.reads_value(i));
    }
    stage_of_[node] = current();
    graph_.stages.back().nodes.push_back(node);
  }

  void add_output(int node, int slot) {
    if (stage_of_[node] < 0) use(node, false);
    graph_.stages[stage_of_[node] < 0 ? current() : stage_of_[node]].outputs.push_back(
        {node, slot});
  }

 private:
  int current() const { return count(graph_.stages) - 1; }

  /// Brings `node` into the current stage, unless it is made there or needs no run at all.
  void use(int node, bool sets_shape) {
    if (stage_of_[node] == current() || (stage_of_[node] < 0 && slot_of_[node] < 0)) return;
    if (slot_of_[node] < 0) {
      slot_of_[node] = graph_.slots++;
      graph_.stages[stage_of_[node]].outputs.push_back({node, slot_of_[node]});
    }
    std::vector<Stage::Transfer>& inputs = graph_.stages.back().inputs;
    auto found = std::ranges::find(inputs, node, &Stage::Transfer::node);
    if (found == inputs.end()) found = inputs.insert(found, {node, slot_of_[node]});
    found->sets_shape |= sets_shape;
  }

  StagedGraph& graph_;
  std::vector<int> stage_of_, slot_of_;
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
  slots += count(graph.outputs());
  for (int node = 0; node < count(entries); ++node) {
    if (entries[node].node->op) cutter.add_operator(node);
  }
  int slot = count(graph.inputs());
  for (const Port& output : graph.outputs()) cutter.add_output(numbers.at(output.node), slot++);
}

}  // namespace tilecast
