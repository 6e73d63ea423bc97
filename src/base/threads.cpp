// The process-wide thread pool.
#include "base/threads.h"

#include <pthread.h>
#include <tilecast/threads.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <system_error>
#include <thread>
#include <vector>

#include "base/check.h"
#include "base/cpu.h"
#include "base/float_mode.h"
#include "base/guest_team.h"
#include "base/integers.h"
#include "base/watch.h"

namespace tilecast {
namespace {

// Outlasts the single-threaded stretches inside a model and the gap between back-to-back calls,
// where a wake-up through the kernel would cost tens of microseconds.
constexpr auto kSpinTime = std::chrono::microseconds(400);

void relax() {
#if defined(__x86_64__)
  _mm_pause();
#else
  asm volatile("isb");
#endif
}

/// Spins until `done` or for kSpinTime, and says whether it is done. It yields now and then, in
/// case the thread that it waits for needs this core.
bool spin_until(const auto& done) {
  constexpr int kSpinsPerYield = 512;
  std::chrono::steady_clock::time_point deadline;
  for (bool first = true;; first = false) {
    for (int i = 0; i < kSpinsPerYield; ++i) {
      if (done()) return true;
      relax();
    }
    const auto now = std::chrono::steady_clock::now();
    if (first) deadline = now + kSpinTime;
    if (now > deadline) return false;
    std::this_thread::yield();
  }
}

enum State : int { idle, asleep, offered, running };  // NOLINT(performance-enum-size): a futex.

/// A worker's mailbox and its run of tasks. Two lines, because CPUs fetch lines in pairs.
struct alignas(2 * kCacheLine) Worker {
  std::atomic<State> state = idle;
  std::atomic<int64_t> next = 0;
  int64_t end = 0;
};

class Pool {
 public:
  Pool() { workers_.push_back(std::make_unique<Worker>()); }

  bool try_acquire() { return !busy_.exchange(true, std::memory_order_acquire); }

  /// Runs a job and releases the pool.
  void run(int threads, int64_t tasks, const TaskFunction& function) {
    grow(threads);
    threads_ = std::min(threads, count(workers_));
    function_ = &function;
    for (int i = 0; i < threads_; ++i) {
      const Range part = even_part(tasks, threads_, i);
      workers_[i]->next.store(part.begin, std::memory_order_relaxed);
      workers_[i]->end = part.end;
    }
    if (const GuestTeam* team = GuestTeam::current(); team != nullptr && team->size >= threads_) {
      work_with(*team);
    } else {
      work_with_own_threads();
    }
    const std::exception_ptr error = std::exchange(error_, nullptr);
    failed_.store(false, std::memory_order_relaxed);
    busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
  }

 private:
  void work_with_own_threads() {
    for (int i = 1; i < threads_; ++i) {
      if (workers_[i]->state.exchange(offered) == asleep) workers_[i]->state.notify_one();
    }
    work(0);
    for (int i = 1; i < threads_; ++i) join(*workers_[i]);
  }

  /// All of the team comes, since libgomp ends the threads that a region leaves out.
  void work_with(const GuestTeam& team) {
    team.fork(team.size, [this](int64_t /*task*/, int member) {
      const FloatMode mode(Denormals::keep);
      if (member < threads_) work(member);
    });
  }

  void grow(int threads) {
    try {
      while (count(workers_) < threads) {
        workers_.reserve(threads);
        auto worker = std::make_unique<Worker>();
        std::thread(&Pool::serve, this, std::ref(*worker), count(workers_)).detach();
        workers_.push_back(std::move(worker));
      }
    } catch (const std::exception&) {
      return;  // The process has no more threads or memory; results do not depend on the count.
    }
  }

  /// Withdraws an offer that the worker has not taken, or waits for it to finish.
  static void join(Worker& worker) {
    State expected = offered;
    if (worker.state.compare_exchange_strong(expected, idle)) return;
    while (!spin_until([&] { return worker.state.load(std::memory_order_acquire) != running; })) {
    }
  }

  [[noreturn]] void serve(Worker& self, int index) {
    pthread_setname_np(pthread_self(), "tilecast");
    const FloatMode mode(Denormals::keep);
    while (true) {
      if (!spin_until([&] { return self.state.load(std::memory_order_relaxed) == offered; })) {
        State expected = idle;
        if (self.state.compare_exchange_strong(expected, asleep)) self.state.wait(asleep);
      }
      State expected = offered;
      if (self.state.compare_exchange_strong(expected, running)) {
        work(index);
        self.state.store(idle, std::memory_order_release);
      }
    }
  }

  void work(int index) {
    Watch* const watch = Watch::current();
    try {
      for (int i = 0; i < threads_; ++i) {
        Worker& owner = *workers_[(index + i) % threads_];
        while (owner.next.load(std::memory_order_relaxed) < owner.end) {
          const int64_t task = owner.next.fetch_add(1, std::memory_order_relaxed);
          if (task >= owner.end) break;
          Watch::check(watch);
          (*function_)(task, index);
        }
      }
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
      for (int i = 0; i < threads_; ++i) workers_[i]->next = workers_[i]->end;
    }
  }

  std::vector<std::unique_ptr<Worker>> workers_;  // Entry 0 stands for the caller.
  const TaskFunction* function_ = nullptr;
  int threads_ = 0;
  std::exception_ptr error_;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> busy_ = false;
};

// Never destroyed: its threads outlive static destructors. A forked child has none of them, and
// starts anew.
Pool* pool = nullptr;
std::atomic<int> callers = 0;

void start_pool() {
  pool = new Pool;
  callers = 0;
}

// Before the program's own globals, one of which may be a model.
[[gnu::constructor(101)]] void start_first_pool() {
  start_pool();
  pthread_atfork(nullptr, nullptr, start_pool);
}

std::atomic<int> default_threads = 0;
std::atomic<int> cores = 0;  // Found when two callers first meet.

/// As many of `threads` as the other callers leave cores for.
int uncrowded(int threads) {
  const int others = callers.load(std::memory_order_relaxed) - 1;
  if (others <= 0) return threads;
  if (cores == 0) cores = available_cores();
  return std::min(threads, std::max<int>(threads, cores) - others);
}

}  // namespace

void check_thread_count(int threads) {
  check(1 <= threads && threads <= kMaxThreads, "threads is {}, but must be from 1 to {}", threads,
        kMaxThreads);
}

void set_num_threads(int threads) {
  check_thread_count(threads);
  default_threads = threads;
}

int get_num_threads() {
  if (default_threads == 0) default_threads = available_cores();
  return default_threads;
}

void parallel_for(int threads, int64_t tasks, TaskFunction run) {
  if (threads > 1 && tasks > 1) {
    const auto team = static_cast<int>(std::min<int64_t>(uncrowded(threads), tasks));
    if (team > 1 && pool->try_acquire()) return pool->run(team, tasks, run);
  }
  Watch* const watch = Watch::current();
  for (int64_t task = 0; task < tasks; ++task) {
    Watch::check(watch);
    run(task, 0);
  }
}

void count_callers(int change) { callers.fetch_add(change, std::memory_order_relaxed); }

}  // namespace tilecast
