// The memory that tensors share, with the deferred copies and the queued work that involve it.
#pragma once

#include <tilecast/tensor.h>

#include <atomic>
#include <utility>

#include "base/memory.h"
#include "base/shared_lock.h"

namespace tilecast {

class DeviceMemory;
struct Job;
class Work;

/// A copy that is yet to be made. A write to the source waits until nobody holds this.
struct Deferral {
  Tensor source;                         ///< Its elements in row-major order are the copy's.
  Tensor (*copy)(const Tensor& source);  ///< Gives them in new, contiguous memory.
  std::weak_ptr<Storage> target;
  LongLock making;
};

/// Any thread may call it.
class Storage {
 public:
  Storage(Block block, std::int64_t bytes, bool writable = true);
  Storage(std::shared_ptr<DeviceMemory> memory, std::int64_t bytes, bool writable);
  ~Storage();

  /// Uninitialised bytes that start on a cache line.
  static std::shared_ptr<Storage> fresh(std::int64_t bytes, Device device = Device::cpu);
  /// Stands for `copy(source)` until its memory is needed. `source` is itself not deferred.
  static std::shared_ptr<Storage> deferred(const Tensor& source, Tensor (*copy)(const Tensor&));

  std::int64_t bytes() const { return bytes_; }
  Device device() const { return device_; }
  /// Null on the CPU, and while it is deferred.
  DeviceMemory* device_memory() const { return device_memory_.get(); }
  bool writable() const { return writable_; }
  /// Whether others may write to it behind the library's back.
  bool exposed() const { return exposures_ > 0; }
  /// Whether the memory belongs to someone else.
  bool borrowed() const { return borrowed_; }
  /// Null unless it is deferred.
  std::shared_ptr<const Deferral> deferral() const { return involved_ ? find_deferral() : nullptr; }

  /// Throws unless the CPU can read the bytes.
  void expect_on_cpu() const {
    if (device_ != Device::cpu) refuse_host_access();
  }
  /// The bytes, ready to be read by the CPU.
  std::byte* data() {
    expect_on_cpu();
    realize();
    await(false);
    return address();
  }
  /// Their address, whether or not they are ready. Null while it is deferred.
  std::byte* address() const { return block_.get(); }

  /// Makes the deferred copy, or queues it if a stream is current.
  void realize() {
    if (involved_) make_copy();
  }
  /// The same, and for every deferred copy of this storage too, as a write requires.
  void realize_for_write() {
    if (involved_) make_all_copies();
  }
  /// Waits for the queued writes, and with `writes` for the reads too. Throws their errors. On a
  /// device it is the current stream that waits.
  void await(bool writes) {
    if (device_ != Device::cpu) return await_on_device(writes);
    if (involved_) await_work(writes);
  }

  /// Readies it for reads and writes by others, until `conceal` is called as often.
  void expose();
  void conceal() { --exposures_; }
  void set_borrowed() { borrowed_ = true; }

  enum class Use : std::uint8_t { read, write, create };
  // The caller holds the shared lock from the first of these two, over queueing, to the second.
  /// Makes `job` wait for the work that it conflicts with.
  void order(Job& job, Use use);
  void record(const std::shared_ptr<Work>& work, Use use);

 protected:
  Block block_;

 private:
  struct Relations;

  Relations& relations();
  void tidy();
  std::shared_ptr<Deferral> find_deferral() const;
  void make_copy();
  void make_all_copies();
  void await_work(bool writes);
  void await_on_device(bool writes);
  [[noreturn]] void refuse_host_access() const;

  std::int64_t bytes_;
  std::unique_ptr<Relations> relations_;  // Guarded by the shared lock.
  std::shared_ptr<DeviceMemory> device_memory_;
  std::atomic<int> exposures_ = 0;
  std::atomic<bool> involved_ = false;  // Whether there are relations.
  bool writable_;
  bool borrowed_ = false;
  Device device_ = Device::cpu;
};

[[noreturn]] void throw_undefined_tensor();

/// Throws for an undefined tensor.
inline Storage& storage_of(const Tensor& tensor) {
  if (!tensor.defined()) throw_undefined_tensor();
  return *tensor.storage();
}

/// Where the first element lies, whether or not it is ready.
inline std::byte* address_in_storage(const Tensor& tensor) {
  return tensor.storage()->address() + tensor.layout().offset * size_of(tensor.dtype());
}

/// A contiguous tensor in the block that `allocate(bytes)` gives.
Tensor empty_in(const Dims& shape, DType dtype, const auto& allocate) {
  const Layout layout = Layout::dense(shape);
  const std::int64_t bytes = layout.numel() * size_of(dtype);
  return {std::make_shared<Storage>(allocate(bytes), bytes), dtype, layout};
}

/// The bytes of a contiguous tensor.
inline std::span<std::byte> bytes_of(const Tensor& tensor) {
  return {tensor.storage()->data() + tensor.layout().offset * size_of(tensor.dtype()),
          static_cast<std::size_t>(tensor.numel() * size_of(tensor.dtype()))};
}

}  // namespace tilecast
