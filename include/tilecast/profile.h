// Profiling: where the time goes, how far that is from the machine's limits, and what to try.
#pragma once

#include <tilecast/device.h>
#include <tilecast/dims.h>
#include <tilecast/dtype.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace tilecast {

/// What holds a kernel or a run back.
enum class Wall : std::uint8_t {
  compute,
  memory,
  synchronisation,  ///< Threads wait, or kernels are too small to be worth their launch.
  format,           ///< Data is copied for its layout alone.
};
std::string to_string(Wall wall);

enum class MemoryLevel : std::uint8_t { l1, l2, l3, memory };
std::string to_string(MemoryLevel level);

/// What a number of threads reach together, measured on this machine.
struct MachineLimits {
  int threads = 1;
  double float32_gflops = 0;
  double float64_gflops = 0;
  double int16_gflops = 0;
  // By MemoryLevel.
  std::array<double, 4> read_gb_per_s{};
  std::array<double, 4> gb_per_s{};  ///< Read and written together.
  std::string gpu;                   ///< Its name, if these are a GPU's limits.
  double tf32_gflops = 0;            ///< Of its tensor cores, which do float16 twice as fast.
};

/// All the calls of one kernel. Times, FLOPs and bytes are totals unless they say otherwise.
struct KernelProfile {
  std::string kernel, algorithm;
  std::string operation;  ///< The operator that launched it.
  DType compute = DType::float32;
  bool matrix = false;             ///< Whether it runs on the matrix microkernel.
  std::vector<std::string> nodes;  ///< The model's own, whose work it does. None if it is eager.
  std::vector<Dims> shapes;        ///< With record_shapes: the operator's inputs, then its result.
  std::string copy_cause;          ///< Empty unless it copies for layout alone.

  std::int64_t calls = 0;
  std::int64_t flops = 0;
  std::int64_t bytes = 0;  ///< Read and written.
  std::int64_t bytes_copied = 0;
  std::optional<std::int64_t> cache_misses;  ///< Where the system has hardware counters.
  double time_ms = 0;
  double waiting_ms = 0;  ///< The part of that time for which the average thread had no task.
  double median_ms = 0;   ///< Of one call.
  double spread_ms = 0;   ///< Of one call: a standard deviation that ignores outliers.

  double share = 0;     ///< Of the time inside the library.
  double floor_ms = 0;  ///< The larger of FLOPs over peak and bytes over bandwidth.
  double peak_use = 0;
  double bandwidth_use = 0;
  MemoryLevel level = MemoryLevel::l1;  ///< The one that `bandwidth_use` is of.
  Wall bound = Wall::compute;
  Device device = Device::cpu;
};

struct Verdict {
  Wall wall;
  std::string evidence;
  std::string advice;
};

struct ProfileReport {
  MachineLimits limits;  ///< For the most threads that any kernel was given.
  std::int64_t calls = 0;

  // With one calling thread, the last three add up to the first.
  double wall_ms = 0;
  double kernel_ms = 0;
  double gap_ms = 0;      ///< Inside the library, between kernels.
  double outside_ms = 0;  ///< In the caller's own code.

  double waiting_ms = 0;  ///< The part of `kernel_ms` in which the average thread had no task.
  double computing_share =
      0;  ///< Of the time inside the library: not gaps, waits or layout copies.
  std::int64_t flops = 0;
  std::int64_t bytes = 0;
  std::int64_t bytes_copied = 0;
  double matrix_use = 0;  ///< Of the peak, while matrix kernels ran.
  double vector_use = 0;  ///< Of the peak, while other kernels with arithmetic ran.
  std::optional<std::int64_t> cache_misses;

  std::int64_t arena_bytes = 0;           ///< Of the largest plan.
  std::int64_t peak_allocated_bytes = 0;  ///< All the library's memory, weights included.
  std::int64_t peak_resident_bytes = 0;   ///< Of the process, since it started.
  std::int64_t plan_hits = 0;             ///< In the caches of plans and prepared kernels.
  std::int64_t plan_misses = 0;
  std::int64_t dropped_events = 0;  ///< Missing from the timeline, but not from any figure.

  std::vector<KernelProfile> kernels;    ///< In the order of their first calls.
  std::vector<KernelProfile> costliest;  ///< At most five; equal kernels and shapes count as one.
  std::array<double, 4> wall_shares{};   ///< Of the time inside the library, by Wall.
  std::optional<Verdict> verdict;        ///< Missing if no kernel ran.
};

struct ProfileOptions {
  bool record_shapes = false;         ///< Keeps shapes, and calls of different shapes apart.
  std::int64_t max_events = 100'000;  ///< The timeline ends after so many, of 32 bytes each.
};

class Recorder;

/// Records every model run and eager call of the process, until it is stopped or destroyed. The
/// first report of a process also measures the machine, which should be idle meanwhile.
class Profile {
 public:
  /// Throws if another is recording.
  explicit Profile(const ProfileOptions& options = {});

  void stop();

  /// Written by copies that were made for layout alone.
  std::int64_t bytes_copied() const;
  ProfileReport report() const;
  /// The report for a terminal, with the `rows` slowest kernels.
  std::string table(int rows = 20) const;
  std::string json() const;

  void export_json(const std::filesystem::path& path) const;
  /// For Perfetto or chrome://tracing, with a lane for each thread.
  void export_chrome_trace(const std::filesystem::path& path) const;
  /// One page that needs no other file.
  void export_html(const std::filesystem::path& path) const;

 private:
  std::shared_ptr<Recorder> recorder_;
};

inline Profile profile(const ProfileOptions& options = {}) { return Profile(options); }

}  // namespace tilecast
