// From the sizes that a user names to the input shapes that are planned ahead.
#include "api/buckets.h"

#include <algorithm>

#include "base/text.h"

namespace tilecast {
namespace {

constexpr std::size_t kMostShapes = 4096;

const Axis& axis_of(const Graph& graph, Graph::Symbol symbol) {
  return (*graph.inputs()[symbol.input].info.shape)[symbol.axis];
}

std::string position_of(const Graph& graph, Graph::Symbol symbol) {
  return fmt::format("{}:{}", graph.inputs()[symbol.input].info.name, symbol.axis);
}

std::string known_keys(const Graph& graph) {
  if (graph.symbols().empty()) return "the model has none";
  return "there are " + join(graph.symbols(), [&](Graph::Symbol symbol) {
           const std::string& name = axis_of(graph, symbol).name;
           return in_quotes(position_of(graph, symbol)) +
                  (name.empty() ? "" : " or " + in_quotes(name));
         });
}

/// The axes that `key` names. Those that share a name go together, however one of them is named.
std::vector<Graph::Symbol> axes_named(const Graph& graph, const std::string& key) {
  std::string name = key;
  for (const Graph::Symbol symbol : graph.symbols()) {
    if (position_of(graph, symbol) != key) continue;
    name = axis_of(graph, symbol).name;
    if (name.empty()) return {symbol};
  }
  std::vector<Graph::Symbol> axes;
  for (const Graph::Symbol symbol : graph.symbols()) {
    if (!name.empty() && axis_of(graph, symbol).name == name) axes.push_back(symbol);
  }
  if (axes.empty()) {
    fail(ErrorKind::value, "bucket \"{}\" names no dynamic axis; {}", key, known_keys(graph));
  }
  return axes;
}

std::vector<std::vector<Dims>> combinations(const Graph& graph, const Buckets& buckets) {
  std::vector<std::vector<Dims>> all(1);
  for (const Port& input : graph.inputs()) {
    check(input.info.shape.has_value(), "buckets need the rank of input \"{}\", which is dynamic",
          input.info.name);
    Dims& shape = all[0].emplace_back();
    for (const Axis& axis : *input.info.shape) shape.push_back(axis.size < 0 ? 1 : axis.size);
  }
  for (const auto& [key, sizes] : buckets) {
    const std::vector<Graph::Symbol> axes = axes_named(graph, key);
    check(!sizes.empty() && std::ranges::min(sizes) > 0, "bucket \"{}\" must list sizes above 0",
          key);
    check(all.size() * sizes.size() <= kMostShapes, "the buckets make more than {} combinations",
          kMostShapes);
    std::vector<std::vector<Dims>> more;
    for (const int64_t size : sizes) {
      for (std::vector<Dims> shapes : all) {
        for (const auto [input, axis] : axes) shapes[input][axis] = size;
        more.push_back(std::move(shapes));
      }
    }
    all = std::move(more);
  }
  return all;
}

}  // namespace

void prepare_buckets(Executable& executable, const Buckets& buckets) {
  if (buckets.empty()) return;
  for (const std::vector<Dims>& shapes : combinations(executable.graph(), buckets)) {
    try {
      executable.prepare(shapes);
    } catch (const Error& error) {
      throw error.within(fmt::format(
          "the bucket of input shapes {} (a dynamic axis without a key has size 1)", join(shapes)));
    }
  }
}

}  // namespace tilecast
