// From a graph's message in a .tcm file to a graph.
#pragma once

#include <memory>
#include <string_view>

#include "graph/graph.h"

namespace tilecast::tcm {

/// Constants are views of `data`. Every node goes through Graph::add, so that a file can hold
/// nothing that an operator would refuse.
std::unique_ptr<Graph> read_graph(std::string_view message, const std::shared_ptr<Storage>& data,
                                  int threads);

}  // namespace tilecast::tcm
