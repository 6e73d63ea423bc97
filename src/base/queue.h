// The queue behind a stream, and the work in it.
#pragma once

#include <tilecast/stream.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <vector>

namespace tilecast {

/// An error of queued work. Work that needed the result shares it.
struct Failure {
  std::exception_ptr error;
  std::atomic<bool> reported = false;

  [[noreturn]] void report() {
    reported = true;
    std::rethrow_exception(error);
  }
};

class Work {
 public:
  Work();

  bool done() const { return done_; }
  /// Throws only if the work was left behind by a fork.
  void wait() const;
  void finish(std::shared_ptr<Failure> failure);

  // These are valid once it is done.

  Failure* failure() const { return failure_.get(); }
  bool has_news() const { return failure_ && !failure_->reported; }
  std::chrono::steady_clock::time_point end() const { return end_; }

 private:
  friend class Queue;
  std::atomic<bool> done_ = false;
  int generation_;
  std::shared_ptr<Failure> failure_;
  std::chrono::steady_clock::time_point end_;
};

using Ticket = std::shared_ptr<Work>;

struct Job {
  std::function<void()> run;  ///< Empty for a mark, which takes on the queue's unreported failure.
  std::vector<Ticket> needs;  ///< It waits for these, and fails with them.
  std::vector<Ticket> after;  ///< It only waits for these.
};

/// Waits while the queue is full, which bounds the memory of results that are yet to be computed.
void wait_for_room(const Stream& stream);
Ticket enqueue(const Stream& stream, Job job);

}  // namespace tilecast
