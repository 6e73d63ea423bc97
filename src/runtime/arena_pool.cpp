// A model's arenas, and the queue of the calls that wait for one.
#include "runtime/arena_pool.h"

#include <tilecast/threads.h>

#include <algorithm>
#include <condition_variable>

#include "base/check.h"
#include "base/cpu.h"
#include "base/integers.h"
#include "base/long_work.h"
#include "base/threads.h"
#include "base/watch.h"

namespace tilecast {

struct ArenaPool::Waiter {
  Loan& loan;
  std::condition_variable_any granted;
};

ArenaPool::ArenaPool(int threads, std::optional<int64_t> limit)
    : seats_(std::max({threads, get_num_threads(), available_cores()})),
      limit_(limit.value_or(kNoLimit)) {
  idle_.reserve(seats_ + 2);  // So that a loan ends without allocating.
}

/// A forked child has none of the threads that held or awaited its parent's loans.
void ArenaPool::forget_other_processes() {
  if (std::exchange(generation_, fork_generation()) == fork_generation()) return;
  seated_ = 0;
  lent_bytes_ = 0;
  waiters_.clear();
}

bool ArenaPool::try_grant(Loan& loan) {
  if (loan.seated_ && seated_ >= seats_) return false;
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
  if (loan.seated_) {
    ++seated_;
    count_callers(1);
  }
  return true;
}

void ArenaPool::take_back(Loan& loan) {
  Loan::Arena arena = std::exchange(loan.arena_, {});
  if (std::exchange(loan.granted_in_, std::nullopt) != generation_) return;
  lent_bytes_ -= arena.bytes;
  if (loan.seated_) {
    --seated_;
    count_callers(-1);
  }
  if (arena.block) idle_.push_back(std::move(arena));
  // One more than there are seats serves the calls that take none.
  if (count(idle_) > seats_ + 1)
    idle_.erase(std::ranges::min_element(idle_, {}, &Loan::Arena::bytes));
}

void ArenaPool::serve_waiters() {
  while (!waiters_.empty() && try_grant(waiters_.front()->loan)) {
    waiters_.front()->granted.notify_one();
    waiters_.pop_front();
  }
}

void ArenaPool::wait_for_grant(Loan& loan, bool first, Lock& lock) {
  Waiter waiter{loan};
  waiters_.insert(first ? waiters_.begin() : waiters_.end(), &waiter);
  // The host's lock is never waited for under ours.
  lock.unlock();
  const LongWork waiting;
  const Watch signals;
  try {
    while (true) {
      Watch::check();
      Lock inner = lock_shared_state();
      if (waiter.granted.wait_for(inner, Watch::patience(),
                                  [&] { return loan.granted_in_.has_value(); }))
        return;
    }
  } catch (...) {
    const Lock inner = lock_shared_state();
    std::erase(waiters_, &waiter);
    serve_waiters();
    throw;
  }
}

std::byte* ArenaPool::Loan::fit(int64_t bytes, bool seated) {
  if (arena_.block && arena_.bytes >= bytes && (seated_ || !seated)) return arena_.block.get();
  if (!pool_.can_hold(bytes)) {
    fail(ErrorKind::memory, "these inputs need an arena of {} bytes, but memory_limit is {}", bytes,
         pool_.limit_);
  }
  // What a handler would wait for may be held by the very call that it interrupts.
  const bool may_wait = !Watch::in_handler();
  Lock lock = lock_shared_state();
  pool_.forget_other_processes();
  // No call waits while it holds an arena, so none can block another for good. It keeps its place.
  const bool had_turn = granted_in_.has_value();
  pool_.take_back(*this);
  wanted_ = bytes;
  seated_ = seated && may_wait;
  // A brief call passes those that only wait for a seat.
  const bool passes = had_turn || !may_wait || (!seated && pool_.limit_ == kNoLimit);
  if ((passes || pool_.waiters_.empty()) && pool_.try_grant(*this)) {
    pool_.serve_waiters();
    lock.unlock();
  } else if (may_wait) {
    pool_.wait_for_grant(*this, had_turn, lock);
  } else {
    fail(ErrorKind::memory, "memory_limit leaves no arena for a run in a signal's handler");
  }
  if (!arena_.block) arena_.block = allocate_unpooled(arena_.bytes);
  return arena_.block.get();
}

ArenaPool::Loan::~Loan() {
  if (!granted_in_) return;
  const Lock lock = lock_shared_state();
  pool_.forget_other_processes();
  pool_.take_back(*this);
  pool_.serve_waiters();
}

}  // namespace tilecast
