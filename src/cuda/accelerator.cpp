// Streams, events, the memory pool and graphs, on CUDA's driver.
#include "base/accelerator.h"

#include <pthread.h>

#include <array>
#include <bit>
#include <mutex>

#include "base/check.h"
#include "base/long_work.h"
#include "cuda/launch.h"
#include "cuda/source.h"

namespace tilecast {
namespace cuda {
namespace {

bool is_done(CUresult status, std::string_view function) {
  if (status != CUDA_ERROR_NOT_READY) check_status(status, function);
  return status == CUDA_SUCCESS;
}

class CudaEvent final : public DeviceEvent {
 public:
  CudaEvent(CUstream stream, CUevent_flags flags) {
    CUevent made = nullptr;
    TC_CALL(driver, cuEventCreate, &made, flags);
    event_ = owned(made, TC_FUNCTION(driver, cuEventDestroy));
    TC_CALL(driver, cuEventRecord, made, stream);
  }

  bool query() const override {
    return is_done(TC_TRY(driver, cuEventQuery, event_.get()), "cuEventQuery");
  }
  void synchronize() const override {
    const LongWork waiting;
    TC_CALL(driver, cuEventSynchronize, event_.get());
  }
  double ms_until(const DeviceEvent& end) const override {
    float ms = 0;
    TC_CALL(driver, cuEventElapsedTime, &ms, event_.get(),
            static_cast<const CudaEvent&>(end).event_.get());
    return ms;
  }
  void hold_back(CUstream stream) const {
    TC_CALL(driver, cuStreamWaitEvent, stream, event_.get(), CU_EVENT_WAIT_DEFAULT);
  }

 private:
  Owned<CUevent> event_;
};

/// Keeps a stream busy for longer than the host takes to queue a kernel between two events.
Kernel delay_kernel() {
  Source source("delay", {}, 32);
  source.line("for (int i = 0; i < 60; ++i) __nanosleep(1000);");
  return source.kernel(1);
}

class CudaStream final : public DeviceStream {
 public:
  /// The legacy default stream, unless `own`.
  CudaStream(CUmemoryPool pool, bool own) : pool_(pool) {
    if (!own) return;
    TC_CALL(driver, cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
    owner_ = owned(stream_, TC_FUNCTION(driver, cuStreamDestroy));
  }

  std::intptr_t handle() const override { return std::bit_cast<std::intptr_t>(stream_); }
  bool query() const override {
    return is_done(TC_TRY(driver, cuStreamQuery, stream_), "cuStreamQuery");
  }
  void synchronize() const override {
    const LongWork waiting;
    TC_CALL(driver, cuStreamSynchronize, stream_);
  }
  std::shared_ptr<DeviceEvent> record() const override {
    return std::make_shared<CudaEvent>(stream_, CU_EVENT_DEFAULT);
  }
  void wait(const DeviceEvent& event) const override {
    static_cast<const CudaEvent&>(event).hold_back(stream_);
  }
  void precede(std::intptr_t other) const override {
    if (other == handle()) return;
    CudaEvent(stream_, CU_EVENT_DISABLE_TIMING).hold_back(std::bit_cast<CUstream>(other));
  }

  std::byte* allocate(int64_t bytes) const override {
    CUdeviceptr memory = 0;
    const CUresult status = TC_TRY(driver, cuMemAllocFromPoolAsync, &memory, bytes, pool_, stream_);
    if (status == CUDA_ERROR_OUT_OF_MEMORY) {
      fail(ErrorKind::memory, "out of memory: could not allocate {} bytes on the GPU", bytes);
    }
    check_status(status, "cuMemAllocFromPoolAsync");
    return std::bit_cast<std::byte*>(memory);
  }
  void release(std::byte* memory) const override {
    TC_CALL(driver, cuMemFreeAsync, std::bit_cast<CUdeviceptr>(memory), stream_);
  }
  void copy(void* to, const void* from, int64_t bytes) const override {
    TC_CALL(driver, cuMemcpyAsync, std::bit_cast<CUdeviceptr>(to), std::bit_cast<CUdeviceptr>(from),
            bytes, stream_);
  }
  double time(FunctionRef<void()> launch) const override {
    const LongWork timing;
    static const auto* const delay = new Kernel(delay_kernel());
    const DeviceLaunch here{*this, nullptr};
    delay->run({nullptr, nullptr, 0, &here});
    const CudaEvent begin(stream_, CU_EVENT_DEFAULT);
    launch();
    const CudaEvent end(stream_, CU_EVENT_DEFAULT);
    end.synchronize();
    return begin.ms_until(end);
  }

 private:
  CUmemoryPool pool_;
  CUstream stream_ = CU_STREAM_LEGACY;
  Owned<CUstream> owner_;
};

class CudaAccelerator final : public Accelerator {
 public:
  CudaAccelerator() {
    const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                    .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu().device}};
    TC_CALL(driver, cuMemPoolCreate, &pool_, &properties);
    // Beyond an eighth of the GPU's memory, idle blocks go back at the next synchronisation.
    std::size_t total = 0;
    TC_CALL(driver, cuDeviceTotalMem, &total, gpu().device);
    set(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, total / 8);
    default_stream_ = std::make_shared<CudaStream>(pool_, false);
    started_accelerator = this;
    // CUDA does not survive a fork, and must not get in the way of a child that uses the CPU.
    pthread_atfork(nullptr, nullptr, [] { started_accelerator = nullptr; });
  }

  std::string name() const override {
    std::array<char, 256> text{};
    TC_CALL(driver, cuDeviceGetName, text.data(), count(text) - 1, gpu().device);
    return text.data();
  }
  const StreamHandle& default_stream() const override { return default_stream_; }
  StreamHandle new_stream() const override { return std::make_shared<CudaStream>(pool_, true); }
  void synchronize() const override {
    const LongWork waiting;
    const std::lock_guard lock(capturing_);
    check_status((InContext(), TC_FUNCTION(driver, cuCtxSynchronize)()), "cuCtxSynchronize");
  }

  std::function<Launches> capture(FunctionRef<Launches> launches) const override {
    const CudaStream stream(pool_, true);
    const std::lock_guard lock(capturing_);
    TC_CALL(driver, cuStreamBeginCapture, handle_of(stream), CU_STREAM_CAPTURE_MODE_RELAXED);
    std::exception_ptr error;
    try {
      launches(stream);
    } catch (const Error&) {
      error = std::current_exception();
    }
    CUgraph graph = nullptr;
    const CUresult status = TC_TRY(driver, cuStreamEndCapture, handle_of(stream), &graph);
    if (status == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) return nullptr;
    check_status(status, "cuStreamEndCapture");
    const Owned<CUgraph> captured = owned(graph, TC_FUNCTION(driver, cuGraphDestroy));
    if (error) std::rethrow_exception(error);
    CUgraphExec ready = nullptr;
    TC_CALL(driver, cuGraphInstantiateWithFlags, &ready, graph, 0);
    return [held = owned(ready, TC_FUNCTION(driver, cuGraphExecDestroy))](const DeviceStream& on) {
      TC_CALL(driver, cuGraphLaunch, held.get(), handle_of(on));
    };
  }

  MemoryStats memory_stats() const override {
    const int64_t used = get(CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
    return {used, std::max(used, get(CU_MEMPOOL_ATTR_USED_MEM_HIGH)),
            get(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) - used};
  }
  void reset_peak_memory() const override { set(CU_MEMPOOL_ATTR_USED_MEM_HIGH, 0); }
  void empty_cache() const override {
    synchronize();
    TC_CALL(driver, cuMemPoolTrimTo, pool_, 0);
  }

 private:
  void set(CUmemPool_attribute name, cuuint64_t value) const {
    TC_CALL(driver, cuMemPoolSetAttribute, pool_, name, &value);
  }
  int64_t get(CUmemPool_attribute name) const {
    cuuint64_t value = 0;
    TC_CALL(driver, cuMemPoolGetAttribute, pool_, name, &value);
    return static_cast<int64_t>(value);
  }

  CUmemoryPool pool_ = nullptr;
  StreamHandle default_stream_;
  mutable std::recursive_mutex
      capturing_;  // Waiting for the whole device is an error during a capture.
};

}  // namespace
}  // namespace cuda

/// Never destroyed, since tensors in static storage may be freed after it would be.
const Accelerator& accelerator() {
  static const auto* const instance = new cuda::CudaAccelerator;
  return *instance;
}

}  // namespace tilecast
