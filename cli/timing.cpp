// A model that is loaded and warm, for the commands that time it.
#include "timing.h"

#include <algorithm>

#include "base/text.h"
#include "base/trace.h"
#include "profiler/wording.h"
#include "progress.h"

namespace tilecast::cli {
namespace {

constexpr double kWarmUpMs = 200;
// A small model is warm long before that.
constexpr int kMostWarmUps = 200;
constexpr double kFewestRuns = 5;

double milliseconds(FunctionRef<void()> work) {
  const int64_t begin = now_ns();
  work();
  return to_ms(now_ns() - begin);
}

}  // namespace

WarmModel::WarmModel(const Arguments& arguments) : runs_(arguments.runs) {
  load_ms_ = milliseconds([&] { model_ = load_with_progress(arguments.model, arguments.options); });
  inputs_ = make_inputs(model_, arguments);
  const Progress progress("Warming up");
  double spent = first_run_ms_ = time_one();
  for (int run = 0; run < kMostWarmUps && spent < kWarmUpMs; ++run) spent += time_one();
}

std::string WarmModel::describe_inputs() const {
  return join(inputs_, [](const auto& input) {
    return fmt::format("{} {}", escaped(input.first), input.second.shape());
  });
}

double WarmModel::time_one() const {
  return milliseconds([&] { model_.run(inputs_); });
}

std::vector<double> WarmModel::time(std::string_view label, double budget_ms) const {
  Progress progress(label);
  std::vector<double> times;
  double spent = 0;
  double done = 0;
  while (done < 1) {
    spent += times.emplace_back(time_one());
    const double runs = count(times);
    done = runs_ > 0 ? runs / runs_ : std::min(spent / budget_ms, runs / kFewestRuns);
    progress.update(done);
  }
  return times;
}

Profile WarmModel::profile() const {
  constexpr double kProfileMs = 1000;
  Profile profile({.record_shapes = true});
  time("Profiling", kProfileMs);
  profile.stop();
  return profile;
}

}  // namespace tilecast::cli
