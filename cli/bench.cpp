// tilecast bench.
#include <tilecast/system.h>

#include <algorithm>
#include <numeric>

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "profiler/baseline.h"
#include "profiler/columns.h"
#include "profiler/machine.h"
#include "profiler/samples.h"
#include "profiler/wording.h"
#include "timing.h"

namespace tilecast {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Timing, ms, spread_ms)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KernelTiming, kernel, nodes, time)

namespace cli {
namespace {

constexpr double kMeasureMs = 2000;
constexpr int kChangesShown = 10;

struct Result {
  std::string inputs, isa;
  int threads, runs;
  double load_ms, first_run_ms, p50_ms, p99_ms, min_ms, spread_ms, runs_per_s;
  int64_t arena_bytes, peak_resident_bytes;
  std::vector<KernelTiming> kernels;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Result, inputs, isa, threads, runs, load_ms, first_run_ms,
                                   p50_ms, p99_ms, min_ms, spread_ms, runs_per_s, arena_bytes,
                                   peak_resident_bytes, kernels)

Result measure(const WarmModel& warm) {
  std::vector<double> times = warm.time("Timing", kMeasureMs);
  std::ranges::sort(times);
  return {.inputs = warm.describe_inputs(),
          .isa = std::string(isa()),
          .threads = warm.model().threads(),
          .runs = count(times),
          .load_ms = warm.load_ms(),
          .first_run_ms = warm.first_run_ms(),
          .p50_ms = percentile(times, 0.5),
          .p99_ms = percentile(times, 0.99),
          .min_ms = times[0],
          .spread_ms = spread_of(times),
          .runs_per_s = 1e3 * count(times) / std::reduce(times.begin(), times.end()),
          .arena_bytes = warm.model().plan(warm.inputs()).arena_bytes,
          .peak_resident_bytes = peak_resident_bytes()};
}

/// From runs of their own, so that the latency is that of a model which is not being profiled.
std::vector<KernelTiming> time_kernels(const WarmModel& warm) {
  const ProfileReport report = warm.profile().report();
  std::vector<KernelTiming> kernels;
  for (const KernelProfile& k : report.kernels) {
    const double per_run = static_cast<double>(k.calls) / static_cast<double>(report.calls);
    kernels.push_back({kernel_label(k), k.nodes, {k.median_ms * per_run, k.spread_ms * per_run}});
  }
  return kernels;
}

Result read_baseline(const std::string& path) {
  const InputFile file(path);
  try {
    return nlohmann::json::parse(file.bytes()).get<Result>();
  } catch (const nlohmann::json::exception& error) {
    fail(ErrorKind::value, "\"{}\" is not from `tilecast bench --save`: {}", path, error.what());
  }
}

std::string as_text(const Result& r) {
  return entry("Inputs", r.inputs) +
         entry("Load", fmt::format("{:.1f} ms, and {:.3f} ms for the first run", r.load_ms,
                                   r.first_run_ms)) +
         entry("Latency",
               fmt::format("P50 {:.3f} ms, P99 {:.3f} ms, min {:.3f} ms ({} runs, {} threads, {})",
                           r.p50_ms, r.p99_ms, r.min_ms, r.runs, r.threads, r.isa)) +
         entry("Throughput", fmt::format("{:.1f} runs/s", r.runs_per_s)) +
         entry("Memory", fmt::format("arena {}, peak resident {}", byte_size(r.arena_bytes),
                                     byte_size(r.peak_resident_bytes)));
}

struct Comparison {
  const Result& before;
  const Result& after;
  Change change =
      change_between({before.p50_ms, before.spread_ms}, {after.p50_ms, after.spread_ms});
  std::vector<KernelPair> pairs = pair_kernels(before.kernels, after.kernels);
};

Change change_of(const KernelPair& pair) {
  return change_between(pair.before.time, pair.after.time);
}

Json as_json(const Comparison& comparison) {
  Json pairs = Json::array();
  for (const KernelPair& pair : comparison.pairs) {
    pairs.push_back({{"nodes", pair.nodes},
                     {"kernels_before", pair.before.kernels},
                     {"kernels_after", pair.after.kernels},
                     {"before_ms", pair.before.time.ms},
                     {"after_ms", pair.after.time.ms},
                     {"change", to_string(change_of(pair))}});
  }
  Json json = nlohmann::json(comparison.before);
  json["change"] = to_string(comparison.change);
  json["kernels"] = pairs;
  return json;
}

std::string relative(double before, double after) {
  return before > 0 ? fmt::format("{:+.1f}%", 100 * (after / before - 1)) : "";
}

std::string figure_table(const Comparison& comparison) {
  Columns table({"", ">before", ">after", ">change", ""});
  const auto add = [&](const char* name, auto Result::* figure, auto print, std::string note = {}) {
    const auto before = comparison.before.*figure;
    const auto after = comparison.after.*figure;
    table.add({name, print(before), print(after), relative(before, after), std::move(note)});
  };
  add("P50", &Result::p50_ms, duration, to_string(comparison.change));
  add("P99", &Result::p99_ms, duration);
  add("runs/s", &Result::runs_per_s, [](double rate) { return fmt::format("{:.1f}", rate); });
  add("arena", &Result::arena_bytes, byte_size);
  add("peak resident", &Result::peak_resident_bytes, byte_size);
  return table.text();
}

std::string kernel_table(std::vector<KernelPair> pairs) {
  const int all = count(pairs);
  std::erase_if(pairs, [](const KernelPair& pair) { return change_of(pair) == Change::none; });
  std::string title = fmt::format(
      "\nKernels, paired by node: {} of {} changed by more than the noise\n", pairs.size(), all);
  if (pairs.empty()) return title;
  pairs.resize(std::min(count(pairs), kChangesShown));
  Columns table({">before", ">after", ">change", "kernels", "where"});
  const auto names = [](const KernelPair::Side& side) {
    return side.kernels.empty() ? "none" : printable(join(side.kernels, std::identity(), " + "));
  };
  for (const auto& [nodes, before, after] : pairs) {
    table.add(
        {duration(before.time.ms), duration(after.time.ms), relative(before.time.ms, after.time.ms),
         before.kernels == after.kernels ? names(after) : names(before) + " -> " + names(after),
         first_of(nodes)});
  }
  return title + table.text();
}

std::string as_text(const Comparison& comparison) {
  const auto setting = [](const Result& r) {
    return printable(fmt::format("{}, {} threads, {}", r.inputs, r.threads, r.isa));
  };
  const std::string earlier = setting(comparison.before);
  return fmt::format("\nAgainst the baseline{}\n{}{}",
                     earlier == setting(comparison.after) ? "" : ", which had " + earlier,
                     figure_table(comparison), kernel_table(comparison.pairs));
}

}  // namespace

std::string bench_command(const Arguments& arguments) {
  std::optional<Result> baseline;
  if (!arguments.baseline.empty()) baseline = read_baseline(arguments.baseline);
  const WarmModel warm(arguments);
  Result result = measure(warm);
  if (baseline || !arguments.output.empty()) result.kernels = time_kernels(warm);

  Json json = nlohmann::json(result);
  if (!arguments.output.empty()) write_file(arguments.output, to_text(json));
  if (!baseline) return arguments.json ? to_text(json) : as_text(result);
  const Comparison comparison{*baseline, result};
  json["baseline"] = as_json(comparison);
  return arguments.json ? to_text(json) : as_text(result) + as_text(comparison);
}

}  // namespace cli
}  // namespace tilecast
