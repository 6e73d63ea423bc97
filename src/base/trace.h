// Trace events: what calls, kernels and caches tell a profile while one records.
#pragma once

#include <tilecast/device.h>
#include <tilecast/dims.h>
#include <tilecast/dtype.h>

#include <atomic>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/integers.h"
#include "base/threads.h"

namespace tilecast {

class DeviceStream;

/// On the steady clock.
int64_t now_ns();
constexpr double to_ms(int64_t ns) { return static_cast<double>(ns) * 1e-6; }

/// What is known of a kernel before it runs.
struct KernelWork {
  std::string_view name, algorithm;
  std::string_view operation;    ///< The operator that launched it.
  std::string_view copy_cause;   ///< Empty unless it copies for layout alone.
  std::span<const Dims> shapes;  ///< The operator's inputs, and then its result.
  DType compute = DType::float32;
  bool matrix = false;
  int64_t tasks = 1;
  int64_t flops = 0;
  int64_t bytes = 0;           ///< Read and written.
  int64_t constant_bytes = 0;  ///< The part that is read from constants.
  int64_t output_bytes = 0;
  int origin = -1;
  Device device = Device::cpu;
};

/// A stretch of the arena, and the steps from `first` to `last` that hold it.
struct ArenaBlock {
  int64_t offset, bytes;
  int first, last;
  int origin;
  bool scratch;
};

/// While one exists, its thread's kernels are the steps of that plan.
class TracedPlan {
 public:
  TracedPlan(const TracedPlan&) = delete;
  TracedPlan& operator=(const TracedPlan&) = delete;

  /// The same for all the plans of one graph, and never used for another.
  virtual int graph_id() const = 0;
  /// The model's own nodes that the steps of `origin` do the work of.
  virtual std::vector<std::string> nodes(int origin) const = 0;
  virtual int64_t arena_bytes() const = 0;
  /// What one run reads from constants.
  virtual int64_t weight_bytes() const = 0;
  virtual std::vector<ArenaBlock> arena_blocks() const = 0;

 protected:
  TracedPlan();
  ~TracedPlan();

 private:
  const TracedPlan* outer_ = nullptr;
  bool entered_ = false;
};

/// One thread's part in something. Threads are numbered as they are first traced.
struct Lane {
  int thread = -1;
  Range time;
};

struct KernelEvent {
  const KernelWork& work;
  const TracedPlan* plan;  ///< Null for an eager call.
  int threads;             ///< That it could have used.
  Lane caller;
  int64_t gap_ns;               ///< Since the call began, or its last kernel ended.
  std::span<const Lane> lanes;  ///< The threads that ran tasks.
  int64_t cache_misses;         ///< -1 without hardware counters.
};

/// Receives events from every thread, under the shared lock.
class Tracer {
 public:
  virtual void on_kernel(const KernelEvent& event) = 0;
  /// `gap_ns` is what followed the call's last kernel.
  virtual void on_call(std::string_view name, const Lane& lane, int64_t gap_ns) = 0;
  virtual void on_cache_lookup(bool hit) = 0;

 protected:
  ~Tracer() = default;
};

/// Throws if another tracer is at work.
void start_tracing(Tracer& tracer);
/// No event arrives after it returns.
void stop_tracing();

inline std::atomic<Tracer*> active_tracer = nullptr;

/// The one check that is paid while nothing records. The functions below are for when it holds.
inline bool tracing() { return active_tracer.load(std::memory_order_relaxed) != nullptr; }

/// parallel_for, timed on each thread.
void run_traced(const KernelWork& work, int threads, TaskFunction run);
/// Times on the device what `launch` queues on `stream`, and waits for it.
void run_traced(const KernelWork& work, const DeviceStream& stream, FunctionRef<void()> launch);
void trace_cache_lookup(bool hit);

/// Runs work that is no step of a schedule on this thread, where a profile can see it.
inline void run_kernel(const KernelWork& work, TaskFunction run) {
  tracing() ? run_traced(work, 1, run) : parallel_for(1, work.tasks, run);
}

/// Marks a call into the library, whose time outside kernels counts as gaps. Only the outermost on
/// a thread counts. `name` must outlive it.
class TracedCall {
 public:
  explicit TracedCall(std::string_view name) : name_(name) {
    if (tracing()) enter();
  }
  ~TracedCall() {
    if (begin_ != 0) leave();
  }
  TracedCall(const TracedCall&) = delete;
  TracedCall& operator=(const TracedCall&) = delete;

 private:
  void enter();
  void leave();

  std::string_view name_;
  int64_t begin_ = 0;
  int session_ = 0;
};

}  // namespace tilecast
