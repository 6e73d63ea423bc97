// Matrix products of transformer shapes, as a share of the FMA peak measured between them.
#include "ops/matmul.h"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <random>

#include "base/threads.h"
#include "graph/graph.h"
#include "kernels/peak.h"
#include "passes/passes.h"
#include "runtime/executable.h"

namespace tilecast {
namespace {

Tensor noise(const Dims& shape) {
  std::mt19937 random(0);
  std::normal_distribution<float> normal;
  const Tensor tensor = empty(shape);
  std::generate_n(tensor.mutable_data<float>(), tensor.numel(), [&] { return normal(random); });
  return tensor;
}

double seconds(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void product(benchmark::State& state) {
  const int64_t rows = state.range(0);
  const int64_t depth = state.range(1);
  const int64_t columns = state.range(2);
  const int threads = static_cast<int>(state.range(3));
  auto graph = std::make_unique<Graph>(threads);
  Node* a = graph->add_input({"a", DType::float32, {{{rows}, {depth}}}});
  graph->add_output({"c"}, graph->add(MatMul{}, {a, graph->constant(noise({depth, columns}))}));
  pack_weights(*graph);
  const Executable executable(std::move(graph));
  const Tensor input = noise({rows, depth});
  const auto multiply = [&] {
    const Executable::Lease workspace = executable.borrow();
    workspace->slots[0] = input;
    executable.run(workspace);
  };

  const auto flops = static_cast<double>(2 * rows * depth * columns);
  std::vector<double> rates;
  std::vector<double> peaks;
  multiply();
  for ([[maybe_unused]] auto iteration : state) {
    const double time = seconds(multiply);
    state.SetIterationTime(time);
    rates.push_back(flops / time);
    peaks.push_back(flops / seconds([&] {
                      parallel_for(threads, threads, [&](int64_t, int) {
                        run_fmas(static_cast<int64_t>(flops) / threads);
                      });
                    }));
  }
  state.counters["GFLOP/s"] = median(rates) * 1e-9;
  state.counters["peak"] = median(peaks) * 1e-9;
  state.counters["share"] = median(rates) / median(peaks);
}

void add_shapes(benchmark::internal::Benchmark* benchmark) {
  const std::vector<std::array<int64_t, 3>> shapes{
      {197, 768, 768},  {197, 768, 3072}, {197, 3072, 768}, {1576, 768, 3072}, {1576, 3072, 768},
      {128, 768, 2304}, {128, 384, 384},  {128, 384, 1536}, {128, 1536, 384},  {512, 1024, 4096}};
  for (const int threads : {1, 2}) {
    for (const auto& [rows, depth, columns] : shapes) {
      benchmark->Args({rows, depth, columns, threads});
    }
  }
}

BENCHMARK(product)
    ->Apply(add_shapes)
    ->ArgNames({"m", "k", "n", "threads"})
    ->UseManualTime()
    ->MinTime(0.1)
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace tilecast

BENCHMARK_MAIN();
