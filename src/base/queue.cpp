// Streams: each is a queue with a thread of its own, which feeds the shared pool.
#include "base/queue.h"

#include <pthread.h>

#include <condition_variable>
#include <deque>
#include <thread>

#include "base/accelerator.h"
#include "base/check.h"
#include "base/long_work.h"
#include "base/shared_lock.h"

namespace tilecast {
namespace {

// An idle queue keeps its thread this long, so that a burst of calls starts only one.
constexpr auto kLinger = std::chrono::milliseconds(200);

constexpr std::size_t kMostJobs = 1024;

thread_local std::optional<Stream> current;

/// The queues that have a thread or an unreported failure. Never destroyed, as threads may outlive
/// static destructors.
std::vector<std::shared_ptr<Queue>>& active_queues() {
  static auto* const queues = new std::vector<std::shared_ptr<Queue>>;
  return *queues;
}

}  // namespace

/// All of it is guarded by the shared lock.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  Ticket push(Job job) {
    const auto lock = lock_shared_state();
    if (!served()) start();
    last_ =
        jobs_.emplace_back(std::move(job), std::make_shared<Work>(), std::make_shared<Failure>())
            .work;
    wake_->notify_one();
    return last_;
  }

  /// Work after which there will be room, or null if there is now.
  Ticket obstacle() const {
    const auto lock = lock_shared_state();
    return served() && jobs_.size() >= kMostJobs ? jobs_[kMostJobs / 2].work : nullptr;
  }

  bool idle() const {
    const auto lock = lock_shared_state();
    return !served() || last_->done();
  }

  /// Waits for what was queued so far. Gives its first unreported failure, if any.
  std::shared_ptr<Failure> drain() {
    auto lock = lock_shared_state();
    if (const Ticket last = served() ? last_ : nullptr) {
      lock.unlock();
      last->wait();
      lock.lock();
    }
    return news();
  }

 private:
  bool served() const { return served_in_ == fork_generation(); }
  std::shared_ptr<Failure> news() const {
    return failure_ && !failure_->reported ? failure_ : nullptr;
  }

  void start() {
    // After a fork these belong to a thread that is gone, and destroying them could block.
    if (served_in_ >= 0) {
      std::construct_at(&jobs_);
      std::construct_at(&wake_);
    }
    wake_ = std::make_unique<std::condition_variable_any>();
    std::thread([self = shared_from_this()] { self->serve(); }).detach();
    served_in_ = fork_generation();
    std::erase_if(active_queues(), [&](const std::shared_ptr<Queue>& queue) {
      return queue.get() == this || (queue->served_in_ < 0 && !queue->news());
    });
    active_queues().push_back(shared_from_this());
  }

  void serve() {
    pthread_setname_np(pthread_self(), "tilecast-stream");
    auto lock = lock_shared_state();
    while (wake_->wait_for(lock, kLinger, [&] { return !jobs_.empty(); })) {
      auto [job, work, spare] = std::move(jobs_.front());
      jobs_.pop_front();
      lock.unlock();
      const bool is_mark = !job.run;
      // The job lets go of its tensors first, so that whoever waited finds them free.
      std::shared_ptr<Failure> failure = perform(std::move(job), std::move(spare));
      lock.lock();
      if (!news()) failure_ = failure;
      work->finish(is_mark ? news() : std::move(failure));
    }
    served_in_ = -1;
  }

  static std::shared_ptr<Failure> perform(Job&& given, std::shared_ptr<Failure> spare) {
    const Job job = std::move(given);
    try {
      for (const Ticket& earlier : job.after) earlier->wait();
      for (const Ticket& needed : job.needs) needed->wait();
      for (const Ticket& needed : job.needs) {
        if (needed->failure_) return needed->failure_;
      }
      if (job.run) job.run();
      return nullptr;
    } catch (...) {
      spare->error = std::current_exception();
      return spare;
    }
  }

  struct Entry {
    Job job;
    Ticket work;
    std::shared_ptr<Failure> spare;  ///< Made ahead, since what fails may be memory.
  };

  std::deque<Entry> jobs_;
  std::unique_ptr<std::condition_variable_any> wake_;
  Ticket last_;
  std::shared_ptr<Failure> failure_;
  int served_in_ = -1;  // The generation in which its thread runs.
};

Work::Work() : generation_(fork_generation()) {}

void Work::wait() const {
  if (done_) return;
  check(generation_ == fork_generation(),
        "the work was queued before a fork, and runs only in the parent");
  const LongWork waiting;
  done_.wait(false);
}

void Work::finish(std::shared_ptr<Failure> failure) {
  failure_ = std::move(failure);
  end_ = std::chrono::steady_clock::now();
  done_ = true;
  done_.notify_all();
}

void wait_for_room(const Stream& stream) {
  if (const Ticket work = stream.queue()->obstacle()) work->wait();
}

Ticket enqueue(const Stream& stream, Job job) { return stream.queue()->push(std::move(job)); }

Stream::Stream(Device device) {
  if (device == Device::cpu) {
    queue_ = std::make_shared<Queue>();
  } else {
    on_device_ = accelerator().new_stream();
  }
}

Stream Stream::default_of(Device device) {
  check(device != Device::cpu, "the CPU has no default stream: without one, calls run at once");
  return Stream(accelerator().default_stream());
}

void Stream::synchronize() const {
  if (on_device_) return on_device_->synchronize();
  if (const std::shared_ptr<Failure> failure = queue_->drain()) failure->report();
}

bool Stream::query() const { return on_device_ ? on_device_->query() : queue_->idle(); }

void Stream::wait_event(const Event& event) const {
  if (const std::shared_ptr<DeviceEvent> mark = event.on_device_) {
    if (on_device_) return on_device_->wait(*mark);
    queue_->push({[mark] { mark->synchronize(); }});
  } else if (event.work_) {
    if (on_device_) return event.work_->wait();
    queue_->push({.after = {event.work_}});
  }
}

const std::optional<Stream>& current_stream() { return current; }

std::optional<Stream> exchange_stream(std::optional<Stream> stream) {
  return std::exchange(current, std::move(stream));
}

void Event::record(const std::optional<Stream>& stream) {
  work_ = nullptr;
  on_device_ = stream && stream->on_device() ? stream->on_device()->record() : nullptr;
  if (on_device_) return;
  work_ = stream ? enqueue(*stream, {}) : std::make_shared<Work>();
  if (!stream) work_->finish(nullptr);
}

bool Event::query() const { return on_device_ ? on_device_->query() : !work_ || work_->done(); }

void Event::synchronize() const {
  if (const std::shared_ptr<DeviceEvent> mark = on_device_) return mark->synchronize();
  const Ticket work = work_;
  if (!work) return;
  work->wait();
  if (work->has_news()) work->failure()->report();
}

double Event::elapsed_time(const Event& end) const {
  check((work_ && end.work_) || (on_device_ && end.on_device_),
        "both events must be recorded, on one device, before the time between them is known");
  synchronize();
  end.synchronize();
  if (on_device_) return on_device_->ms_until(*end.on_device_);
  return std::chrono::duration<double, std::milli>(end.work_->end() - work_->end()).count();
}

void synchronize() {
  auto lock = lock_shared_state();
  const std::vector<std::shared_ptr<Queue>> queues = active_queues();
  lock.unlock();
  std::shared_ptr<Failure> first;
  for (const std::shared_ptr<Queue>& queue : queues) {
    const std::shared_ptr<Failure> failure = queue->drain();
    if (!first) first = failure;
  }
  if (const Accelerator* device = started_accelerator) device->synchronize();
  if (first) first->report();
}

}  // namespace tilecast
