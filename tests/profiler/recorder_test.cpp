// Recording made-up kernels: lanes, waits, bounds and counters.
#include "profiler/recorder.h"

#include <gtest/gtest.h>

#include <cstring>
#include <latch>
#include <set>
#include <thread>

#include "base/event_counter.h"
#include "base/memory.h"

namespace tilecast {
namespace {

constexpr auto kNothing = [](int64_t, int) {};

TEST(Recorder, GivesEachThreadItsLane) {
  Recorder recorder({});
  std::latch all_started(3);
  run_traced({.name = "shared", .tasks = 3}, 3,
             [&](int64_t, int) { all_started.arrive_and_wait(); });
  const Recording recording = recorder.snapshot();
  ASSERT_EQ(recording.events.size(), 4U);
  const Range whole = recording.events[0].time;
  std::set<int> threads;
  for (const Recording::Event& event : std::span(recording.events).subspan(1)) {
    threads.insert(event.thread);
    EXPECT_LE(whole.begin, event.time.begin);
    EXPECT_LE(event.time.end, whole.end);
  }
  EXPECT_EQ(threads.size(), 3U);
}

TEST(Recorder, CountsThreadsWithoutATaskAsWaiting) {
  Recorder recorder({});
  run_traced({.name = "alone"}, 4,
             [](int64_t, int) { std::this_thread::sleep_for(std::chrono::milliseconds(2)); });
  const KernelProfile kernel = recorder.snapshot().rows.at(0).kernel;
  EXPECT_GE(kernel.waiting_ms, 0.7499 * kernel.time_ms);
  EXPECT_LE(kernel.waiting_ms, kernel.time_ms - 0.5);
}

TEST(Recorder, KernelsAndGapsMakeUpACallExactly) {
  Recorder recorder({});
  {
    const TracedCall call("outer");
    for (int i = 0; i < 10; ++i) {
      const TracedCall nested("inner");
      run_traced({.name = "step"}, 1, kNothing);
    }
  }
  const Recording recording = recorder.snapshot();
  EXPECT_EQ(recording.totals.calls, 1);
  EXPECT_NEAR(recording.rows.at(0).kernel.time_ms + recording.totals.gap_ms,
              to_ms(recording.events.back().time.size()), 1e-6);
}

TEST(Recorder, StaysBoundedAndStillCountsEverything) {
  constexpr int64_t kCalls = 3 * Recorder::kMostRows;
  Recorder recorder({.record_shapes = true, .max_events = 100});
  for (int64_t size = 0; size < kCalls; ++size) {
    const Dims shape{size};
    run_traced({.name = "step", .shapes = {&shape, 1}, .flops = 2}, 1, kNothing);
  }
  const Recording recording = recorder.snapshot();
  EXPECT_EQ(recording.events.size(), 100U);
  EXPECT_EQ(recording.totals.dropped_events, kCalls - 100);
  EXPECT_EQ(count(recording.rows), Recorder::kMostRows + 1);
  EXPECT_LE(count(recording.rows.back().call_ms.sorted()), Samples::kMost);
  int64_t flops = 0;
  for (const Recording::Row& row : recording.rows) flops += row.kernel.flops;
  EXPECT_EQ(flops, 2 * kCalls);
}

TEST(Samples, SpanTheWholeSeries) {
  Samples samples;
  for (int i = 0; i < 100'000; ++i) samples.add(i);
  EXPECT_NEAR(percentile(samples.sorted(), 0.5), 50'000, 2500);
}

// Virtual machines hide the hardware's counters, so the same path is tried on a software one.
TEST(EventCounter, CountsThisThreadsEvents) {
  const EventCounter faults(EventCounter::Event::page_faults);
  if (!faults.available()) GTEST_SKIP() << "perf_event_open is not allowed here";
  constexpr int64_t kBytes = 1 << 20;
  const Block block = allocate_unpooled(kBytes);
  const int64_t before = faults.read();
  std::memset(block.get(), 1, kBytes);
  EXPECT_GT(faults.read(), before);
}

}  // namespace
}  // namespace tilecast
