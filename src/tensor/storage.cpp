// The memory that tensors share, with the deferred copies and the queued work that involve it.
#include "tensor/storage.h"

#include <array>
#include <thread>

#include "base/check.h"
#include "base/cpu.h"
#include "base/device_memory.h"
#include "base/long_work.h"
#include "base/queue.h"
#include "base/sanitizer.h"
#include "base/shared_lock.h"

namespace tilecast {
namespace {

/// Holds its bytes itself, which spares a tiny result two allocations.
class SmallStorage : public Storage {
 public:
  static constexpr int64_t kBytes = 256;

  explicit SmallStorage(int64_t bytes) : Storage(nullptr, bytes) {
    block_ = Block(Block(), align_to_cache_line(room_.data()));
  }

 private:
  std::array<std::byte, kBytes + kCacheLine> room_;
};

/// Drops what `is_over` before the list would grow, which takes constant time on average.
template <class T>
void append_and_prune(std::vector<T>& list, T item, const auto& is_over) {
  if (list.size() == list.capacity()) {
    std::erase_if(list, is_over);
    list.reserve(2 * list.size());
  }
  list.push_back(std::move(item));
}

}  // namespace

struct Storage::Relations {
  std::shared_ptr<Deferral> deferral;
  std::vector<std::weak_ptr<Deferral>> dependents;
  Ticket creation;  ///< If it fails, the bytes never have a value.
  Ticket write;     ///< The last. If it fails, the bytes keep their value.
  std::vector<Ticket> reads;
};

Storage::Storage(Block block, int64_t bytes, bool writable)
    : block_(std::move(block)), bytes_(bytes), writable_(writable) {}

Storage::Storage(std::shared_ptr<DeviceMemory> memory, int64_t bytes, bool writable)
    : block_(memory, memory->address()),
      bytes_(bytes),
      device_memory_(std::move(memory)),
      writable_(writable),
      device_(Device::cuda) {}

Storage::~Storage() = default;

std::shared_ptr<Storage> Storage::fresh(int64_t bytes, Device device) {
  if (device != Device::cpu) {
    return std::make_shared<Storage>(std::make_shared<DeviceMemory>(bytes), bytes, true);
  }
  if (bytes <= SmallStorage::kBytes && !kAddressSanitizer)
    return std::make_shared<SmallStorage>(bytes);
  return std::make_shared<Storage>(allocate(bytes), bytes);
}

std::shared_ptr<Storage> Storage::deferred(const Tensor& source, Tensor (*copy)(const Tensor&)) {
  auto target = std::make_shared<Storage>(nullptr, source.numel() * size_of(source.dtype()));
  target->device_ = source.device();
  const auto deferral = std::make_shared<Deferral>(source, copy, target);
  const auto lock = lock_shared_state();
  target->relations().deferral = deferral;
  append_and_prune(source.storage()->relations().dependents, std::weak_ptr(deferral),
                   std::mem_fn(&std::weak_ptr<Deferral>::expired));
  return target;
}

Storage::Relations& Storage::relations() {
  if (!relations_) relations_ = std::make_unique<Relations>();
  involved_ = true;
  return *relations_;
}

/// Forgets what is over, so that storage with nothing pending is back on the fast path.
void Storage::tidy() {
  auto& [deferral, dependents, creation, write, reads] = relations();
  if (creation && creation->done() && creation->failure() == nullptr) creation = nullptr;
  if (write && write->done() && !write->has_news()) write = nullptr;
  while (!reads.empty() && reads.back()->done()) reads.pop_back();
  while (!dependents.empty() && dependents.back().expired()) dependents.pop_back();
  involved_ = deferral || creation || write || !reads.empty() || !dependents.empty();
}

std::shared_ptr<Deferral> Storage::find_deferral() const {
  const auto lock = lock_shared_state();
  return relations_->deferral;
}

void Storage::make_copy() {
  const std::shared_ptr<Deferral> deferral = find_deferral();
  if (!deferral) return;
  const LongWork copying;
  const std::lock_guard once(deferral->making);
  if (!find_deferral()) return;
  const std::shared_ptr<Storage> made = deferral->copy(deferral->source).storage();
  const auto lock = lock_shared_state();
  block_ = Block(made, made->address());
  device_memory_ = made->device_memory_;
  relations_->creation = made->relations().creation;
  relations_->deferral = nullptr;
  tidy();
}

void Storage::make_all_copies() {
  make_copy();
  while (true) {
    auto lock = lock_shared_state();
    tidy();
    if (relations_->dependents.empty()) return;
    const std::weak_ptr<Deferral> dependent = relations_->dependents.back();
    lock.unlock();
    if (const std::shared_ptr<Deferral> deferral = dependent.lock()) {
      if (const std::shared_ptr<Storage> target = deferral->target.lock()) target->make_copy();
    }
    if (dependent.expired()) continue;
    // Another thread is still reading through it.
    const LongWork waiting;
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

void Storage::await_work(bool writes) {
  Job waits;
  auto lock = lock_shared_state();
  order(waits, writes ? Use::write : Use::read);
  lock.unlock();
  for (const Ticket& work : waits.after) work->wait();
  for (const Ticket& work : waits.needs) work->wait();
  for (const Ticket& work : waits.needs) {
    if (work->failure() != nullptr) work->failure()->report();
  }
}

void Storage::await_on_device(bool writes) {
  if (device_memory_) device_memory_->use(writes);
}

void Storage::refuse_host_access() const {
  fail(ErrorKind::value, "the tensor is on {}, where the CPU cannot read it; copy it with cpu()",
       to_string(device_));
}

void Storage::expose() {
  realize_for_write();
  await(true);
  ++exposures_;
}

void Storage::order(Job& job, Use use) {
  if (!involved_) return;
  tidy();
  if (relations_->creation) job.needs.push_back(relations_->creation);
  if (relations_->write) job.needs.push_back(relations_->write);
  if (use == Use::read) return;
  job.after.append_range(relations_->reads);
}

void Storage::record(const Ticket& work, Use use) {
  Relations& known = relations();
  if (use == Use::read) {
    append_and_prune(known.reads, work, std::mem_fn(&Work::done));
  } else {
    (use == Use::write ? known.write : known.creation) = work;
    known.reads.clear();
  }
}

void throw_undefined_tensor() {
  fail(ErrorKind::value, "the tensor is undefined, or was given up to a reshape with reuse_memory");
}

}  // namespace tilecast
