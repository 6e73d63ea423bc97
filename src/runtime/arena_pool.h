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
/// together. Those that must wait are served in order. Any thread may call it.
class ArenaPool {
 public:
  explicit ArenaPool(int threads, std::optional<std::int64_t> limit = {});

  /// Those that the process may use, and at least `threads`.
  int cores() const { return cores_; }
  std::int64_t limit() const { return limit_; }
  bool can_hold(std::int64_t bytes) const { return bytes <= limit_; }

  /// One call's hold on the pool. It is empty at first.
  class Loan {
   public:
    explicit Loan(ArenaPool& pool) : pool_(pool) {}
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan();

    /// A seat, and an arena of at least `bytes` in place of the last. Null if that means waiting.
    /// Throws if it can never fit.
    std::byte* try_fit(std::int64_t bytes);
    /// Waits for what `try_fit` just could not give, unless the thread's Watch says to stop.
    std::byte* wait();

   private:
    friend class ArenaPool;
    struct Arena {
      Block block;  ///< Null while its bytes are only set aside.
      std::int64_t bytes = 0;
      int light_loans = 0;  ///< Since one that needed half of it.
    };

    /// The arena, for a plan that needs `bytes` of it.
    std::byte* address(std::int64_t bytes);

    ArenaPool& pool_;
    Arena arena_;
    std::int64_t wanted_ = 0;
    bool had_turn_ = false;
    std::optional<int> granted_in_;  // The fork generation.
  };

 private:
  struct Waiter;
  static constexpr std::int64_t kNoLimit = std::numeric_limits<std::int64_t>::max();

  // The caller of these holds the shared lock, but for the last.
  void forget_other_processes();
  bool try_grant(Loan& loan);
  void take_back(Loan& loan);
  void serve_waiters();
  bool is_first_overdue() const;
  void leave_queue(const Waiter& waiter);
  bool sleep(Waiter& waiter);

  int cores_;
  int seats_;  // For the calls that compute at once.
  std::int64_t limit_;
  int generation_ = fork_generation();
  int seated_ = 0;
  std::int64_t lent_bytes_ = 0;
  std::vector<Loan::Arena> idle_;  // The last used last.
  std::deque<Waiter*> waiters_;
};

}  // namespace tilecast
