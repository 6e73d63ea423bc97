// tilecast profile.
#include <set>

#include "base/text.h"
#include "profiler/wording.h"
#include "progress.h"
#include "timing.h"

namespace tilecast::cli {
namespace {

std::string compile_summary(const WarmModel& warm) {
  const PlanReport plan = warm.model().plan(warm.inputs());
  std::set<std::string> nodes;
  for (const PlanReport::Step& step : plan.steps) {
    nodes.insert(step.nodes.begin(), step.nodes.end());
  }
  const std::string notes =
      plan.notes.empty()
          ? ""
          : fmt::format("; `tilecast inspect --plan` has {} notes", plan.notes.size());
  return entry("Inputs", warm.describe_inputs()) +
         entry("Compiled",
               fmt::format("in {}: {} kernels do the work of {} nodes, in an arena of {}{}",
                           duration(warm.load_ms()), plan.steps.size(), nodes.size(),
                           byte_size(plan.arena_bytes), notes));
}

}  // namespace

std::string profile_command(const Arguments& arguments) {
  const WarmModel warm(arguments);
  const Profile profile = warm.profile();
  const Progress progress("Measuring the machine");
  if (!arguments.output.empty()) profile.export_html(arguments.output);
  if (!arguments.trace.empty()) profile.export_chrome_trace(arguments.trace);
  return arguments.json ? profile.json() : compile_summary(warm) + profile.table(arguments.rows);
}

}  // namespace tilecast::cli
