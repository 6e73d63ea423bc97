// Turns trace events into a recording of bounded size.
#include "profiler/recorder.h"

#include <tilecast/caches.h>
#include <xxhash.h>

#include "base/check.h"
#include "base/shared_lock.h"
#include "profiler/machine.h"

namespace tilecast {
namespace {

using Kind = Recording::Event::Kind;

struct Hash {
  std::uint64_t value = 0;

  template <std::ranges::contiguous_range Items>
  void add(const Items& items) {
    const auto bytes = std::as_bytes(std::span(items));
    value = XXH3_64bits_withSeed(bytes.data(), bytes.size(), value);
  }
};

Hash hash_of_kind(const KernelEvent& event) {
  const KernelWork& work = event.work;
  Hash hash;
  for (const auto text : {work.name, work.algorithm, work.operation, work.copy_cause}) {
    hash.add(text);
  }
  hash.add(
      std::array{static_cast<int>(work.compute), event.threads, static_cast<int>(work.device)});
  return hash;
}

Recording::Row row_of_kind(const KernelEvent& event) {
  const KernelWork& work = event.work;
  return {.kernel = {.kernel = std::string(work.name),
                     .algorithm = std::string(work.algorithm),
                     .operation = std::string(work.operation),
                     .compute = work.compute,
                     .matrix = work.matrix,
                     .copy_cause = std::string(work.copy_cause),
                     .device = work.device},
          .threads = event.threads};
}

/// A kernel's operands may all be in the nearest level that holds them, except for a model's
/// weights: between two uses of one, all the others have passed through the caches.
void add_traffic(const KernelEvent& event, Recording::Row& row) {
  const KernelWork& work = event.work;
  const MemoryLevel own =
      work.device == Device::cpu ? level_holding(work.bytes, event.threads) : MemoryLevel::memory;
  row.read[static_cast<int>(own)] += work.bytes - work.output_bytes;
  row.written[static_cast<int>(own)] += work.output_bytes;
  if (event.plan == nullptr) return;
  const MemoryLevel weights = level_holding(event.plan->weight_bytes(), event.threads);
  if (weights > own) row.read[static_cast<int>(weights)] += work.constant_bytes;
}

void add_call(const KernelEvent& event, Recording::Row& row) {
  KernelProfile& kernel = row.kernel;
  const double ms = to_ms(event.caller.time.size());
  int64_t busy = 0;
  for (const Lane& lane : event.lanes) busy += lane.time.size();
  ++kernel.calls;
  kernel.time_ms += ms;
  kernel.waiting_ms += ms - to_ms(busy) / event.threads;
  kernel.flops += event.work.flops;
  kernel.bytes += event.work.bytes;
  if (!kernel.copy_cause.empty()) kernel.bytes_copied += event.work.output_bytes;
  if (event.cache_misses >= 0) {
    kernel.cache_misses = kernel.cache_misses.value_or(0) + event.cache_misses;
  }
  row.call_ms.add(ms);
  add_traffic(event, row);
}

}  // namespace

Recorder::Recorder(const ProfileOptions& options) : options_(options), begin_(now_ns()) {
  check(options.max_events >= 0, "max_events is {}, but may not be negative", options.max_events);
  start_tracing(*this);
}

void Recorder::stop() {
  const auto lock = lock_shared_state();
  if (end_ != 0) return;
  stop_tracing();
  end_ = now_ns();
  recording_.totals.peak_resident_bytes = peak_resident_bytes();
}

Recording Recorder::snapshot() const {
  const auto lock = lock_shared_state();
  Recording copy = recording_;
  copy.totals.wall_ms = to_ms((end_ != 0 ? end_ : now_ns()) - begin_);
  if (end_ == 0) copy.totals.peak_resident_bytes = peak_resident_bytes();
  return copy;
}

int64_t Recorder::bytes_copied() const {
  const auto lock = lock_shared_state();
  int64_t bytes = 0;
  for (const Recording::Row& row : recording_.rows) bytes += row.kernel.bytes_copied;
  return bytes;
}

void Recorder::on_kernel(const KernelEvent& event) {
  const int row = row_of(event);
  add_call(event, recording_.rows[row]);
  // A call may have begun during an earlier profile.
  recording_.totals.gap_ms += to_ms(std::min(event.gap_ns, event.caller.time.begin - begin_));
  add_events(event, row);
  // A kernel's inputs, output and scratch are all alive when it ends.
  int64_t& peak = recording_.totals.peak_allocated_bytes;
  peak = std::max(peak, memory_stats().allocated_bytes);
  if (event.plan != nullptr && event.plan->arena_bytes() > recording_.totals.arena_bytes) {
    map_arena(*event.plan);
  }
}

void Recorder::on_call(std::string_view name, const Lane& lane, int64_t gap_ns) {
  ++recording_.totals.calls;
  recording_.totals.gap_ms += to_ms(gap_ns);
  if (!has_room(1)) return;
  std::vector<std::string>& names = recording_.call_names;
  auto found = std::ranges::find(names, name);
  if (found == names.end()) found = names.emplace(found, name);
  add_event(Kind::call, static_cast<int>(found - names.begin()), lane);
}

void Recorder::on_cache_lookup(bool hit) {
  ++(hit ? recording_.totals.plan_hits : recording_.totals.plan_misses);
}

int Recorder::row_of(const KernelEvent& event) {
  const auto shapes = options_.record_shapes ? event.work.shapes : std::span<const Dims>();
  const Hash kind = hash_of_kind(event);
  Hash whole = kind;
  if (event.plan != nullptr) whole.add(std::array{event.plan->graph_id(), event.work.origin});
  for (const Dims& shape : shapes) whole.add(shape);
  if (const auto found = rows_.find(whole.value); found != rows_.end()) return found->second;

  const bool full = count(recording_.rows) >= kMostRows;
  const auto [entry, is_new] =
      rows_.try_emplace((full ? kind : whole).value, count(recording_.rows));
  if (is_new) recording_.rows.push_back(row_of_kind(event));
  if (!full) {
    KernelProfile& kernel = recording_.rows.back().kernel;
    if (event.plan != nullptr) kernel.nodes = event.plan->nodes(event.work.origin);
    kernel.shapes.assign(shapes.begin(), shapes.end());
  }
  return entry->second;
}

void Recorder::add_events(const KernelEvent& event, int row) {
  const bool solo = count(event.lanes) == 1 && event.lanes[0].thread == event.caller.thread;
  if (!has_room(solo ? 1 : 1 + count(event.lanes))) return;
  add_event(solo ? Kind::solo_kernel : Kind::shared_kernel, row, event.caller);
  if (solo) return;
  for (const Lane& lane : event.lanes) add_event(Kind::tasks, row, lane);
}

/// Once one event is dropped so are all later ones, which leaves a timeline without holes.
bool Recorder::has_room(int64_t events) {
  int64_t& dropped = recording_.totals.dropped_events;
  if (dropped > 0 || std::ssize(recording_.events) + events > options_.max_events) {
    dropped += events;
  }
  return dropped == 0;
}

void Recorder::add_event(Kind kind, int index, const Lane& lane) {
  recording_.events.push_back(
      {{lane.time.begin - begin_, lane.time.end - begin_}, lane.thread, index, kind});
}

void Recorder::map_arena(const TracedPlan& plan) {
  recording_.totals.arena_bytes = plan.arena_bytes();
  recording_.arena.clear();
  for (const ArenaBlock& block : plan.arena_blocks()) {
    const std::vector<std::string> nodes = plan.nodes(block.origin);
    recording_.arena.push_back({block, nodes.empty() ? "" : nodes.back()});
  }
}

}  // namespace tilecast
