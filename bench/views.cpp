// The time that a view, a deferred copy and a tiny operator take from C++.
#include <benchmark/benchmark.h>
#include <tilecast/tilecast.h>

int main(int argc, char** argv) {
  namespace tc = tilecast;
  using Call = tc::Tensor (*)(const tc::Tensor&);
  const auto time = [](const char* name, Call call) {
    benchmark::RegisterBenchmark(name, [call](benchmark::State& state) {
      const tc::Tensor x = tc::ones({2, 2, 2, 2});
      for ([[maybe_unused]] const auto iteration : state) benchmark::DoNotOptimize(call(x));
    })->MinTime(0.1);
  };
  time("reshape", [](const tc::Tensor& x) { return x.reshape({4, -1}); });
  time("flatten", [](const tc::Tensor& x) { return x.flatten(1); });
  time("permute", [](const tc::Tensor& x) { return x.permute({0, 2, 1, 3}); });
  time("transpose", [](const tc::Tensor& x) { return x.transpose(0, -1); });
  time("squeeze", [](const tc::Tensor& x) { return x.squeeze(); });
  time("unsqueeze", [](const tc::Tensor& x) { return x.unsqueeze(1); });
  time("expand", [](const tc::Tensor& x) { return x.expand({3, 2, 2, 2, 2}); });
  time("narrow", [](const tc::Tensor& x) { return x.narrow(1, 1, 1); });
  time("select", [](const tc::Tensor& x) { return x.select(1, 1); });
  time("unfold", [](const tc::Tensor& x) { return x.unfold(1, 1, 1); });
  time("diagonal", [](const tc::Tensor& x) { return x.diagonal(); });
  time("as_strided", [](const tc::Tensor& x) { return x.as_strided({3, 3}, {1, 2}); });
  time("index", [](const tc::Tensor& x) { return tc::index(x, {1, tc::Index::slice(1)}); });
  time("deferred flip", [](const tc::Tensor& x) { return x.flip({0}); });
  time("add", [](const tc::Tensor& x) { return x + x; });
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
