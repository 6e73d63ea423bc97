// From a recording and the machine's limits to floors, shares and a verdict.
#pragma once

#include "profiler/recorder.h"

namespace tilecast {

using LimitsFor = MachineLimits (*)(int threads);

/// A pure function: it measures nothing.
ProfileReport analyse(const Recording& recording, LimitsFor limits_for,
                      MachineLimits (*limits_of_gpu)() = nullptr);

/// Names the largest of the report's `wall_shares`. `groups` are its kernels, slowest first, with
/// equal ones taken together.
Verdict judge(const ProfileReport& report, std::span<const KernelProfile> groups);

}  // namespace tilecast
