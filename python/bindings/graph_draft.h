// The graph that a front end in Python builds, node by node.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace tilecast::python {

/// Python knows nodes by their numbers here, so that it can hold none that compiling has erased.
class GraphDraft {
 public:
  explicit GraphDraft(int threads) : graph_(std::make_unique<Graph>(threads)) {}
  GraphDraft(const GraphDraft&) = delete;
  GraphDraft& operator=(const GraphDraft&) = delete;

  Graph& graph() {
    check(graph_ != nullptr, "the graph has been compiled");
    return *graph_;
  }
  Node* node(int number) {
    check(0 <= number && number < count(nodes_), "there is no node {}", number);
    return nodes_[number];
  }
  int number(Node* node) {
    nodes_.push_back(node);
    return count(nodes_) - 1;
  }
  std::unique_ptr<Graph> take() {
    graph().erase_all_unused();
    nodes_.clear();
    return std::move(graph_);
  }

 private:
  std::unique_ptr<Graph> graph_;
  std::vector<Node*> nodes_;
};

}  // namespace tilecast::python
