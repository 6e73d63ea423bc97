// Turns trace events into a recording of bounded size.
#pragma once

#include <tilecast/profile.h>

#include <unordered_map>

#include "base/trace.h"
#include "profiler/samples.h"

namespace tilecast {

/// What was measured. It knows nothing of the machine's limits.
struct Recording {
  struct Row {
    KernelProfile kernel;  ///< What it is, and its totals.
    int threads = 1;
    std::array<int64_t, 4> read{}, written{};  ///< The bytes that must reach each MemoryLevel.
    Samples call_ms;
  };

  struct Event {
    enum class Kind : std::uint8_t {
      call,
      solo_kernel,    ///< The calling thread ran all its tasks.
      shared_kernel,  ///< On the calling thread, from the fork to the join.
      tasks,          ///< One thread's part of a shared kernel.
    };

    Range time;  ///< In nanoseconds from the start.
    int thread;
    int index;  ///< In `call_names` for a call, and otherwise in `rows`.
    Kind kind;
  };

  struct LabelledBlock {
    ArenaBlock block;
    std::string node;
  };

  /// The figures that are counted and not derived: calls, wall and gap times, memory and caches.
  ProfileReport totals;
  std::vector<Row> rows;
  std::vector<std::string> call_names;
  std::vector<Event> events;
  std::vector<LabelledBlock> arena;  ///< Of the largest plan.
};

/// Records from its construction on.
class Recorder final : Tracer {
 public:
  /// Further kernels share rows, without nodes or shapes.
  static constexpr int kMostRows = 8192;

  explicit Recorder(const ProfileOptions& options);
  ~Recorder() { stop(); }
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  void stop();
  Recording snapshot() const;
  int64_t bytes_copied() const;

 private:
  void on_kernel(const KernelEvent& event) override;
  void on_call(std::string_view name, const Lane& lane, int64_t gap_ns) override;
  void on_cache_lookup(bool hit) override;

  int row_of(const KernelEvent& event);
  void add_events(const KernelEvent& event, int row);
  bool has_room(int64_t events);
  void add_event(Recording::Event::Kind kind, int index, const Lane& lane);
  void map_arena(const TracedPlan& plan);

  ProfileOptions options_;
  Recording recording_;
  std::unordered_map<std::uint64_t, int> rows_;  // By a hash of all that names the kernel.
  int64_t begin_ = 0;
  int64_t end_ = 0;  // 0 while it records.
};

}  // namespace tilecast
