// A model's arenas, and the queue of the calls that wait for one.
#pragma once

#include <deque>
#include <limits>
#include <optional>
#include <vector>

#include "base/memory.h"
#include "base/shared_lock.h"

namespace tilecast {

/// It bounds how many calls compute at once, and the bytes of their arenas and the idle ones
/// together. Calls are served in the order in which they come. Any thread may call it.
class ArenaPool {
 public:
  /// There is a seat for each core that the process may use, and for each of `threads` at least.
  explicit ArenaPool(int threads, std::optional<std::int64_t> limit = {});

  int seats() const { return seats_; }
  bool can_hold(std::int64_t bytes) const { return bytes <= limit_; }

  /// One call's hold on the pool. It is empty at first.
  class Loan {
   public:
    explicit Loan(ArenaPool& pool) : pool_(pool) {}
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan();

    /// An arena of at least `bytes`, in place of the last. It waits for the memory and, if
    /// `seated`, for a seat. Throws if it can never fit, or if the thread's Watch says to stop.
    std::byte* fit(std::int64_t bytes, bool seated);

   private:
    friend class ArenaPool;
    struct Arena {
      Block block;  ///< Null while its bytes are only set aside.
      std::int64_t bytes = 0;
    };

    ArenaPool& pool_;
    Arena arena_;
    std::int64_t wanted_ = 0;
    bool seated_ = false;
    std::optional<int> granted_in_;  // The fork generation.
  };

 private:
  struct Waiter;
  using Lock = std::unique_lock<std::recursive_mutex>;
  static constexpr std::int64_t kNoLimit = std::numeric_limits<std::int64_t>::max();

  // The caller of these holds the shared lock.
  void forget_other_processes();
  bool try_grant(Loan& loan);
  void take_back(Loan& loan);
  void serve_waiters();
  void wait_for_grant(Loan& loan, bool first, Lock& lock);

  int seats_;
  std::int64_t limit_;
  int generation_ = fork_generation();
  int seated_ = 0;
  std::int64_t lent_bytes_ = 0;
  std::vector<Loan::Arena> idle_;  // The last used last.
  std::deque<Waiter*> waiters_;
};

}  // namespace tilecast
