// Timing calls and kernels, and handing the events to the tracer.
#include "base/trace.h"

#include <chrono>
#include <utility>

#include "base/accelerator.h"
#include "base/check.h"
#include "base/cpu.h"
#include "base/event_counter.h"
#include "base/shared_lock.h"

namespace tilecast {
namespace {

/// Counts the traces, so that what began during one is never reported to the next.
std::atomic<int> current_session = 0;
std::atomic<int> threads_seen = 0;

struct ThreadState;

/// Written by one worker alone. Two lines, because CPUs fetch lines in pairs.
struct alignas(2 * kCacheLine) WorkerTimes {
  const ThreadState* thread = nullptr;
  Range time;
  int64_t misses_before = 0;
};

struct ThreadState {
  int number = threads_seen++;
  const TracedPlan* plan = nullptr;
  int64_t gap_begin = 0;  ///< 0 outside a call.
  int64_t kernels = 0;
  EventCounter cache_misses{EventCounter::Event::cache_misses};
  // Kept between kernels, to spare them the allocations.
  std::vector<WorkerTimes> workers;
  std::vector<Lane> lanes;
};

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

void report(int session, FunctionRef<void(Tracer&)> send) {
  const auto lock = lock_shared_state();
  if (Tracer* tracer = active_tracer; tracer != nullptr && session == current_session) {
    send(*tracer);
  }
}

}  // namespace

int64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void start_tracing(Tracer& tracer) {
  const auto lock = lock_shared_state();
  check(!tracing(), "another profile is recording; there can be only one at a time");
  ++current_session;
  active_tracer = &tracer;
}

void stop_tracing() {
  const auto lock = lock_shared_state();
  active_tracer = nullptr;
}

void run_traced(const KernelWork& work, int threads, TaskFunction run) {
  const int session = current_session;
  ThreadState& caller = this_thread();
  const int64_t kernels_before = caller.kernels++;
  std::vector<WorkerTimes> workers = std::move(caller.workers);
  workers.assign(std::min<int64_t>(threads, work.tasks), {});

  Range time{now_ns()};
  parallel_for(threads, work.tasks, [&](int64_t task, int worker) {
    WorkerTimes& own = workers[worker];
    if (own.thread == nullptr) {
      own.thread = &this_thread();
      own.misses_before = own.thread->cache_misses.read();
      own.time.begin = now_ns();
    }
    run(task, worker);
    own.time.end = now_ns();
  });
  time.end = now_ns();
  // A step that ran kernels of its own has been accounted for by those.
  if (caller.kernels != kernels_before + 1) return;

  std::vector<Lane>& lanes = caller.lanes;
  lanes.clear();
  int64_t misses = 0;
  for (const WorkerTimes& worker : workers) {
    if (worker.thread == nullptr) continue;
    lanes.push_back({worker.thread->number, worker.time});
    misses += worker.thread->cache_misses.read() - worker.misses_before;
  }
  caller.workers = std::move(workers);
  const bool in_call = caller.gap_begin != 0;
  const int64_t gap = in_call ? time.begin - std::exchange(caller.gap_begin, time.end) : 0;
  report(session, [&](Tracer& tracer) {
    tracer.on_kernel({work, caller.plan, threads, Lane{caller.number, time}, gap, lanes,
                      caller.cache_misses.available() ? misses : -1});
  });
}

void run_traced(const KernelWork& work, const DeviceStream& stream, FunctionRef<void()> launch) {
  const int session = current_session;
  ThreadState& caller = this_thread();
  const int64_t begin = now_ns();
  const auto ns = static_cast<int64_t>(stream.time(launch) * 1e6);
  const int64_t end = now_ns();
  const Lane lane{caller.number, {std::max(begin, end - ns), end}};
  // Launching and waiting for one kernel at a time is the profile's own doing, and so is no gap.
  if (caller.gap_begin != 0) caller.gap_begin = end;
  report(session, [&](Tracer& tracer) {
    tracer.on_kernel({work, caller.plan, 1, lane, 0, {&lane, 1}, -1});
  });
}

void trace_cache_lookup(bool hit) {
  report(current_session, [&](Tracer& tracer) { tracer.on_cache_lookup(hit); });
}

TracedPlan::TracedPlan() : entered_(tracing()) {
  if (entered_) outer_ = std::exchange(this_thread().plan, this);
}

TracedPlan::~TracedPlan() {
  if (entered_) this_thread().plan = outer_;
}

void TracedCall::enter() {
  ThreadState& thread = this_thread();
  if (thread.gap_begin != 0) return;
  session_ = current_session;
  thread.gap_begin = begin_ = now_ns();
}

void TracedCall::leave() {
  ThreadState& thread = this_thread();
  const Lane lane{thread.number, {begin_, now_ns()}};
  const int64_t gap = lane.time.end - std::exchange(thread.gap_begin, 0);
  report(session_, [&](Tracer& tracer) { tracer.on_call(name_, lane, gap); });
}

}  // namespace tilecast
