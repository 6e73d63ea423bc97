// When a plan's steps run, and where in the arena its values lie.
#include "runtime/placement.h"

#include <algorithm>

#include "base/sanitizer.h"

namespace tilecast {
namespace {

/// One task that is long enough, at about a microsecond, to be worth moving to another core.
bool is_joinable(const Step& step) {
  return step.kernel.tasks == 1 &&
         (step.traffic.bytes >= kTaskBytes || step.kernel.flops >= kTaskFlops / 2);
}

bool depends_on(const Step& step, const Step& other) {
  return std::ranges::contains(step.operands, other.operands[0].buffer, &Access::buffer) ||
         std::ranges::contains(other.operands, step.operands[0].buffer, &Access::buffer);
}

/// Gives each temporary buffer a lifetime in `values`, counted in rounds, and returns which. A
/// buffer whose first writer runs alone and may overwrite an input that dies there continues that
/// input's.
std::vector<int> find_lifetimes(const Plan& plan, std::span<const int> round_of,
                                std::vector<Lifetime>& values) {
  std::vector<int> last_use(plan.buffers.size());
  for (int step = 0; step < count(plan.steps); ++step) {
    for (const Access& access : plan.steps[step].operands) last_use[access.buffer] = round_of[step];
  }
  std::vector<int> value_of(plan.buffers.size(), -1);
  for (int step = 0; step < count(plan.steps); ++step) {
    const int round = round_of[step];
    const int out = plan.steps[step].operands[0].buffer;
    const Buffer& buffer = plan.buffers[out];
    if (buffer.kind != Buffer::Kind::temporary || value_of[out] >= 0) continue;
    for (const int in : plan.steps[step].reusable) {
      if (plan.rounds[round].size() == 1 && value_of[in] >= 0 && last_use[in] == round &&
          plan.buffers[in].bytes == buffer.bytes) {
        value_of[out] = value_of[in];
      }
    }
    if (value_of[out] < 0) {
      value_of[out] = count(values);
      values.push_back({buffer.bytes, round, round});
    }
    values[value_of[out]].last = last_use[out];
  }
  return value_of;
}

}  // namespace

std::vector<Range> find_rounds(std::span<const Step> steps, bool joins) {
  constexpr int64_t kWidest = 64;
  std::vector<Range> rounds;
  for (int64_t i = 0; i < count(steps); ++i) {
    const auto conflicts = [&](const Step& other) {
      return !is_joinable(other) || depends_on(steps[i], other);
    };
    if (joins && i > 0 && is_joinable(steps[i]) && rounds.back().size() < kWidest &&
        std::ranges::none_of(steps.subspan(rounds.back().begin, rounds.back().size()), conflicts)) {
      ++rounds.back().end;
    } else {
      rounds.push_back({i, i + 1});
    }
  }
  return rounds;
}

void place_buffers(Plan& plan, int threads, bool roomy) {
  std::vector<int> round_of;
  for (int round = 0; round < count(plan.rounds); ++round) {
    round_of.resize(plan.rounds[round].end, round);
  }
  std::vector<Lifetime> values;
  const std::vector<int> value_of = find_lifetimes(plan, round_of, values);
  std::vector<int> scratch_of(plan.steps.size(), -1);
  for (int step = 0; step < count(plan.steps); ++step) {
    if (plan.steps[step].kernel.scratch_bytes == 0) continue;
    scratch_of[step] = count(values);
    values.push_back({plan.steps[step].scratch_bytes(threads), round_of[step], round_of[step]});
  }
  for (Lifetime& value : values)
    value.bytes = (roomy ? with_room(value.bytes) : value.bytes) + kRedZone;
  plan.arena = place_in_arena(values);
  plan.offsets.clear();
  plan.scratch.clear();
  const auto offset = [&](int value) { return value < 0 ? 0 : values[value].offset; };
  std::ranges::transform(value_of, std::back_inserter(plan.offsets), offset);
  std::ranges::transform(scratch_of, std::back_inserter(plan.scratch), offset);
}

}  // namespace tilecast
