// A model's arenas, and the queue of the calls that wait for one.
//
// A woken thread often lands on a busy core, and the one that it was meant to take over stays idle
// for up to a tick. So a thread that comes straight back may keep its seat until the first in the
// queue is overdue, and one seat more than there are cores has a thread ready for such a gap.
#include "runtime/arena_pool.h"

#include <tilecast/threads.h>

#include <algorithm>
#include <condition_variable>

#include "base/check.h"
#include "base/cpu.h"
#include "base/integers.h"
#include "base/threads.h"
#include "base/watch.h"

namespace tilecast {
namespace {

// How long the first in the queue lets others pass.
constexpr Watch::Seconds kOverdue{0.002};
// How long it then stays deaf, once it has been woken for a seat that another took.
constexpr Watch::Seconds kNap{0.001};
// After so many calls that needed under half of it, an arena is freed. Otherwise each would in time
// be as large as the rarest, largest call, for good.
constexpr int kMostLightLoans = 100;

}  // namespace

struct ArenaPool::Waiter {
  Loan& loan;
  Watch::Clock::time_point first_since = Watch::Clock::now();
  bool called = false;  ///< Whether it was told of a free seat, and need not be again.
  std::condition_variable_any wake;
};

ArenaPool::ArenaPool(int threads, std::optional<int64_t> limit)
    : cores_(std::max({threads, get_num_threads(), available_cores()})),
      seats_(cores_ > 1 ? cores_ + 1 : 1),
      limit_(limit.value_or(kNoLimit)) {
  idle_.reserve(seats_);  // So that a loan ends without allocating.
}

/// A forked child has none of the threads that held or awaited its parent's loans.
void ArenaPool::forget_other_processes() {
  if (generation_ == fork_generation()) return;
  generation_ = fork_generation();
  seated_ = 0;
  lent_bytes_ = 0;
  waiters_.clear();
}

bool ArenaPool::try_grant(Loan& loan) {
  // The seat that a signal's handler would wait for may be held by the very call that it
  // interrupts.
  if (seated_ >= seats_ && !Watch::in_handler()) return false;
  const auto fitting = std::find_if(idle_.rbegin(), idle_.rend(), [&](const Loan::Arena& arena) {
    return arena.bytes >= loan.wanted_;
  });
  if (fitting != idle_.rend()) {
    loan.arena_ = std::move(*fitting);
    idle_.erase(std::next(fitting).base());
  } else {
    if (loan.wanted_ > limit_ - lent_bytes_) return false;
    idle_.clear();  // The shapes have outgrown them.
    // Untouched pages cost nothing, and a run of growing shapes should not start anew each time.
    loan.arena_.bytes = loan.wanted_ + (limit_ == kNoLimit ? loan.wanted_ / 4 : 0);
  }
  lent_bytes_ += loan.arena_.bytes;
  loan.granted_in_ = generation_;
  ++seated_;
  count_callers(1);
  return true;
}

void ArenaPool::take_back(Loan& loan) {
  Loan::Arena arena = std::exchange(loan.arena_, {});
  if (std::exchange(loan.granted_in_, std::nullopt) != generation_) return;
  lent_bytes_ -= arena.bytes;
  --seated_;
  count_callers(-1);
  const bool keeps = arena.block && ++arena.light_loans <= kMostLightLoans;
  if (keeps && count(idle_) < seats_) idle_.push_back(std::move(arena));
}

bool ArenaPool::is_first_overdue() const {
  return !waiters_.empty() && Watch::Clock::now() - waiters_.front()->first_since > kOverdue;
}

void ArenaPool::serve_waiters() {
  if (waiters_.empty() || seated_ >= seats_) return;
  Waiter& first = *waiters_.front();
  if (!std::exchange(first.called, true) || is_first_overdue()) first.wake.notify_one();
}

void ArenaPool::leave_queue(const Waiter& waiter) {
  const bool was_first = waiters_.front() == &waiter;
  std::erase(waiters_, &waiter);
  if (was_first && !waiters_.empty()) waiters_.front()->first_since = Watch::Clock::now();
  serve_waiters();
}

/// One spell of waiting. Says whether the loan has been granted.
bool ArenaPool::sleep(Waiter& waiter) {
  auto lock = lock_shared_state();
  if (waiters_.front() == &waiter && try_grant(waiter.loan)) {
    leave_queue(waiter);
    return true;
  }
  if (!waiter.called) {
    waiter.wake.wait_for(lock, Watch::patience());
  } else {
    waiter.wake.wait_for(lock, kNap);
    waiter.called = false;
  }
  return false;
}

std::byte* ArenaPool::Loan::address(int64_t bytes) {
  if (2 * bytes >= arena_.bytes) arena_.light_loans = 0;
  if (!arena_.block) arena_.block = allocate_unpooled(arena_.bytes);
  return arena_.block.get();
}

std::byte* ArenaPool::Loan::try_fit(int64_t bytes) {
  if (arena_.block && arena_.bytes >= bytes) return address(bytes);
  if (!pool_.can_hold(bytes)) {
    fail(ErrorKind::memory, "these inputs need an arena of {} bytes, but memory_limit is {}", bytes,
         pool_.limit_);
  }
  auto lock = lock_shared_state();
  pool_.forget_other_processes();
  // No call waits while it holds an arena, so none can block another for good. It keeps its place.
  had_turn_ = granted_in_.has_value();
  pool_.take_back(*this);
  wanted_ = bytes;
  const bool passes = had_turn_ || Watch::in_handler() || !pool_.is_first_overdue();
  if (!passes || !pool_.try_grant(*this)) return nullptr;
  lock.unlock();
  return address(bytes);
}

std::byte* ArenaPool::Loan::wait() {
  if (Watch::in_handler()) {
    fail(ErrorKind::memory, "memory_limit leaves no arena for a run in a signal's handler");
  }
  Waiter waiter{*this};
  {
    const auto lock = lock_shared_state();
    pool_.waiters_.insert(had_turn_ ? pool_.waiters_.begin() : pool_.waiters_.end(), &waiter);
  }
  try {
    while (!pool_.sleep(waiter)) Watch::check();
  } catch (...) {
    const auto lock = lock_shared_state();
    pool_.leave_queue(waiter);
    throw;
  }
  return address(wanted_);
}

ArenaPool::Loan::~Loan() {
  if (!granted_in_) return;
  const auto lock = lock_shared_state();
  pool_.forget_other_processes();
  pool_.take_back(*this);
  pool_.serve_waiters();
}

}  // namespace tilecast
