// tilecast bench.
#include <tilecast/system.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/text.h"
#include "commands.h"
#include "json.h"

namespace tilecast::cli {
namespace {

constexpr double kWarmUpMs = 200;
constexpr double kMeasureMs = 2000;
constexpr std::size_t kFewestRuns = 5;

double milliseconds(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

/// The nearest-rank percentile of sorted times.
double percentile(const std::vector<double>& times, double share) {
  return times[static_cast<std::size_t>(std::ceil(share * static_cast<double>(times.size()))) - 1];
}

}  // namespace

std::string bench_command(const Arguments& arguments) {
  Model model(nullptr);
  const double load_ms = milliseconds([&] { model = load(arguments.model, arguments.options); });
  const NamedTensors inputs = make_inputs(model, arguments);
  const auto time_one = [&] { return milliseconds([&] { model.run(inputs); }); };
  const double first_ms = time_one();
  for (double spent = first_ms; spent < kWarmUpMs;) spent += time_one();

  std::vector<double> times;
  double spent = 0;
  while (arguments.runs > 0 ? std::ssize(times) < arguments.runs
                            : spent < kMeasureMs || times.size() < kFewestRuns) {
    spent += times.emplace_back(time_one());
  }
  std::ranges::sort(times);
  const double p50 = percentile(times, 0.5);
  const double p99 = percentile(times, 0.99);
  if (arguments.json) {
    return to_text({{"p50_ms", p50},
                    {"p99_ms", p99},
                    {"min_ms", times[0]},
                    {"runs", times.size()},
                    {"load_ms", load_ms},
                    {"first_run_ms", first_ms},
                    {"threads", model.threads()},
                    {"isa", isa()}});
  }
  const auto shape = [](const auto& input) {
    return fmt::format("{} {}", input.first, input.second.shape());
  };
  return fmt::format(
      "inputs   {}\nload     {:.1f} ms, and {:.3f} ms for the first run\n"
      "latency  P50 {:.3f} ms, P99 {:.3f} ms, min {:.3f} ms ({} runs, {} threads, {})\n",
      join(inputs, shape), load_ms, first_ms, p50, p99, times[0], times.size(), model.threads(),
      isa());
}

}  // namespace tilecast::cli
