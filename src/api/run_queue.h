// The runs of one model that go on in the background.
#pragma once

#include <tilecast/model.h>

#include <condition_variable>
#include <deque>
#include <memory>

#include "base/shared_lock.h"

namespace tilecast {

/// Its threads start when there is work, and end when there has been none for a while. All of it is
/// guarded by the shared lock.
class RunQueue : public std::enable_shared_from_this<RunQueue> {
 public:
  using Run = std::shared_ptr<RunFuture::Contents>;

  /// `width` runs go on at once.
  explicit RunQueue(int width) : width_(width) {}

  void push(Run run);
  /// Whether it was still waiting here. The caller must then finish it.
  bool withdraw(const Run& run);

 private:
  void forget_other_processes();
  Run take_stopped();
  void serve();

  int width_;
  int generation_ = fork_generation();
  int threads_ = 0;
  int running_ = 0;
  std::deque<Run> waiting_;
  std::condition_variable_any work_;
};

}  // namespace tilecast
