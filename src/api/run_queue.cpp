// The runs of one model that go on in the background, and their futures.
#include "api/run_queue.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <system_error>
#include <thread>

#include "api/model_state.h"
#include "base/long_work.h"
#include "base/watch.h"

namespace tilecast {

struct RunFuture::Contents {
  struct Request {
    Model model;
    NamedTensors inputs;
    RunOptions options;
  };
  enum class Phase : std::uint8_t { waiting, running, done };

  std::shared_ptr<RunQueue> queue;
  std::optional<Request> request;  ///< Let go of before the run counts as done.
  std::function<void(RunFuture)> on_done;
  std::stop_source stop;
  const Watch::Clock::time_point start = Watch::Clock::now();
  const int generation = fork_generation();

  std::atomic<Phase> phase = Phase::waiting;
  std::condition_variable_any finished;
  NamedTensors outputs;
  std::exception_ptr error;
  bool cancelled = false;

  /// Whether it would fail before it computes.
  bool is_stopped() const {
    const RunOptions& options = request->options;
    return options.stop.stop_requested() ||
           (options.timeout && Watch::Clock::now() - start >= *options.timeout);
  }

  void compute() {
    phase = Phase::running;
    try {
      auto& [model, inputs, options] = *request;
      const Watch watch(std::exchange(options.timeout, std::nullopt), stop.get_token(), start);
      outputs = model.run(inputs, options);
    } catch (const Error& thrown) {
      cancelled = thrown.kind() == ErrorKind::cancelled;
      error = std::current_exception();
    } catch (...) {
      error = std::current_exception();
    }
    request.reset();
  }
};

namespace {

using Phase = RunFuture::Contents::Phase;

/// This thread holds nothing of the run once `on_done` has returned.
void finish(RunQueue::Run run) {
  run->compute();
  const std::function<void(RunFuture)> on_done = std::exchange(run->on_done, nullptr);
  {
    const auto lock = lock_shared_state();
    run->phase = Phase::done;
    run->finished.notify_all();
  }
  try {
    if (on_done) on_done(RunFuture(std::move(run)));
  } catch (...) {  // NOLINT(bugprone-empty-catch): there is nobody to tell.
  }
}

RunFuture::Contents& contents_of(const RunQueue::Run& run) {
  check(run != nullptr, "the future has been moved from");
  check(run->phase == Phase::done || run->generation == fork_generation(),
        "the run was started before a fork, and goes on only in the parent");
  return *run;
}

}  // namespace

/// After a fork these belong to threads that are gone, and destroying them could block.
void RunQueue::forget_other_processes() {
  if (std::exchange(generation_, fork_generation()) == fork_generation()) return;
  threads_ = running_ = 0;
  std::construct_at(&waiting_);
  std::construct_at(&work_);
}

void RunQueue::push(Run run) {
  const auto lock = lock_shared_state();
  forget_other_processes();
  // One thread more than may compute ends the runs that time out while they wait.
  if (threads_ <= std::min(running_ + count(waiting_), width_)) {
    try {
      std::thread([self = shared_from_this()] { self->serve(); }).detach();
      ++threads_;
    } catch (const std::system_error& error) {
      if (threads_ == 0) fail_system(error.code().value(), "cannot start a thread for the run");
    }
  }
  waiting_.push_back(std::move(run));
  if (running_ < width_ || waiting_.size() == 1) work_.notify_one();
}

bool RunQueue::withdraw(const Run& run) {
  const auto lock = lock_shared_state();
  const auto found = std::ranges::find(waiting_, run);
  if (found == waiting_.end()) return false;
  waiting_.erase(found);
  return true;
}

RunQueue::Run RunQueue::take_stopped() {
  const auto found = std::ranges::find_if(waiting_, &RunFuture::Contents::is_stopped);
  if (found == waiting_.end()) return nullptr;
  Run run = std::move(*found);
  waiting_.erase(found);
  return run;
}

void RunQueue::serve() {
  // An idle queue keeps its threads this long, so that a burst of calls starts them only once.
  constexpr auto kKeep = std::chrono::milliseconds(200);
  constexpr auto kRound = std::chrono::milliseconds(10);
  pthread_setname_np(pthread_self(), "tilecast-async");
  auto lock = lock_shared_state();
  while (work_.wait_for(lock, kKeep, [&] { return !waiting_.empty(); })) {
    const int computes = running_ < width_ ? 1 : 0;
    Run run = computes != 0 ? std::move(waiting_.front()) : take_stopped();
    if (!run) {
      work_.wait_for(lock, kRound);
      continue;
    }
    if (computes != 0) waiting_.pop_front();
    running_ += computes;
    if (computes != 0 && !waiting_.empty()) work_.notify_one();
    lock.unlock();
    finish(std::move(run));
    lock.lock();
    running_ -= computes;
  }
  --threads_;
}

RunFuture Model::run_async(NamedTensors inputs, RunOptions options,
                           std::function<void(RunFuture)> on_done) const {
  check_timeout(options.timeout);
  for (const NamedTensors* tensors : {&inputs, &options.out}) {
    for (const auto& [name, tensor] : *tensors) {
      check_supported(!tensor.defined() || tensor.device() == Device::cpu,
                      "\"{}\" is on the GPU, but run_async takes tensors on the CPU; there, `run` "
                      "on a stream works in the background",
                      name);
    }
  }
  auto run = std::make_shared<RunFuture::Contents>();
  run->queue = state_->background;
  run->request = {*this, std::move(inputs), std::move(options)};
  run->on_done = std::move(on_done);
  run->queue->push(run);
  return RunFuture(std::move(run));
}

RunFuture::RunFuture(std::shared_ptr<Contents> contents) : contents_(std::move(contents)) {}
RunFuture::RunFuture(RunFuture&&) noexcept = default;

RunFuture& RunFuture::operator=(RunFuture&& other) noexcept {
  const RunFuture old(std::exchange(contents_, std::exchange(other.contents_, nullptr)));
  return *this;
}

// NOLINTNEXTLINE(bugprone-exception-escape): what `cancel` checks holds here.
RunFuture::~RunFuture() {
  if (contents_ && contents_->generation == fork_generation()) cancel();
}

bool RunFuture::running() const { return contents_of(contents_).phase == Phase::running; }
bool RunFuture::done() const { return contents_of(contents_).phase == Phase::done; }

bool RunFuture::wait_for(std::chrono::duration<double> time) const {
  if (done()) return true;
  const Watch::Seconds end = Watch::Clock::now().time_since_epoch() + time;
  const LongWork waiting;
  auto lock = lock_shared_state();
  while (!done()) {
    const Watch::Seconds left = end - Watch::Clock::now().time_since_epoch();
    if (!(left.count() > 0)) return false;
    // A longer wait would overflow the clock's integers.
    contents_->finished.wait_for(lock, std::min<Watch::Seconds>(left, std::chrono::hours(1)));
  }
  return true;
}

NamedTensors RunFuture::get() const {
  wait_for(Watch::Seconds::max());
  if (contents_->error) std::rethrow_exception(contents_->error);
  return contents_->outputs;
}

bool RunFuture::cancel() {
  if (!done()) {
    contents_->stop.request_stop();
    if (contents_->queue->withdraw(contents_)) finish(contents_);
    wait_for(Watch::Seconds::max());
  }
  return contents_->cancelled;
}

}  // namespace tilecast
