// A block of the device's memory, and the streams that may still be using it.
#include "base/device_memory.h"

#include <tilecast/error.h>

#include <algorithm>
#include <span>

namespace tilecast {

DeviceMemory::DeviceMemory(int64_t bytes)
    : users_{current_device_stream()}, address_(users_[0]->allocate(std::max<int64_t>(bytes, 1))) {}

DeviceMemory::DeviceMemory(Block borrowed)
    : users_{current_device_stream()}, borrowed_(std::move(borrowed)), address_(borrowed_.get()) {}

DeviceMemory::~DeviceMemory() {
  try {
    // Another library's stream may be gone by now, so it cannot be waited for by itself.
    if (has_foreign_user_) accelerator().synchronize();
    const StreamHandle last = users_.back();
    join(last, true);
    borrowed_ || address_ == nullptr ? last->synchronize() : last->release(address_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the driver is gone, and the memory too.
  }
}

void DeviceMemory::use(bool writes) {
  const std::lock_guard lock(mutex_);
  join(current_device_stream(), writes);
}

void DeviceMemory::join(const StreamHandle& stream, bool writes) {
  if (std::ranges::contains(users_, stream) && (!writes || users_.size() == 1)) return;
  // Readers are folded into a write now and then, which keeps their list short.
  constexpr std::size_t kMostUsers = 16;
  writes = writes || users_.size() == kMostUsers;
  for (const StreamHandle& user : std::span(users_).first(writes ? users_.size() : 1)) {
    if (user != stream) user->precede(stream->handle());
  }
  if (writes) users_.clear();
  users_.push_back(stream);
}

void DeviceMemory::hand_over(std::optional<std::intptr_t> stream) {
  const std::lock_guard lock(mutex_);
  const StreamHandle& usual = accelerator().default_stream();
  if (stream == usual->handle()) return join(usual, true);
  has_foreign_user_ = true;
  if (!stream) return;
  for (const StreamHandle& user : users_) user->precede(*stream);
}

FaultRecord::FaultRecord() {
  const Fault none;
  current_device_stream()->copy(address(), &none, sizeof none);
}

Fault FaultRecord::read() {
  Fault fault;
  memory_.use(false);
  current_device_stream()->copy(&fault, address(), sizeof fault);
  current_device_stream()->synchronize();
  return fault;
}

}  // namespace tilecast
