// The driver's functions. Fresh memory holds NaN, and ends just before a page that traps.
#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstring>
#include <map>
#include <mutex>
#include <string_view>
#include <utility>

#include "emulator.h"

struct CUgraph_st {
  std::vector<std::function<void()>> nodes;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUstream_st {
  CUgraph capture = nullptr;
};
struct CUevent_st {
  std::chrono::steady_clock::time_point time;
};
struct CUmod_st {
  void* library;
  void* kernel;
  int most_shared_bytes = 48 << 10;
};
struct CUctx_st {};

namespace {

constexpr std::size_t kPage = 4096;
constexpr std::size_t kAlignment = 64;
constexpr std::size_t kTotalBytes = std::size_t{16} << 30;

std::recursive_mutex device_mutex;
std::map<CUdeviceptr, std::size_t> allocations;
cuuint64_t used_bytes = 0;
cuuint64_t peak_bytes = 0;
CUctx_st primary_context;
thread_local CUcontext current_context = nullptr;

/// Stores a result, as most functions do.
template <class T>
CUresult give(T* place, std::type_identity_t<T> value) {
  *place = value;
  return CUDA_SUCCESS;
}

template <class T>
CUresult destroy(T* object) {
  delete object;
  return CUDA_SUCCESS;
}

CUresult in_context() {
  return current_context != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

std::size_t round_up(std::size_t bytes, std::size_t step) {
  return (bytes + step - 1) / step * step;
}

}  // namespace

void emulator::submit(CUstream stream, std::function<void()> work) {
  const std::lock_guard lock(device_mutex);
  if (stream == nullptr || stream == CU_STREAM_LEGACY || stream->capture == nullptr) return work();
  stream->capture->nodes.push_back(std::move(work));
}

CUresult cuInit(unsigned /*flags*/) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  return give(text, "refused by the emulator");
}
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal); }
CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice /*device*/) {
  return give(bytes, kTotalBytes);
}

CUresult cuDeviceGetName(char* name, int size, CUdevice /*device*/) {
  std::string_view("Emulated GPU").copy(name, size);
  return CUDA_SUCCESS;
}

/// As an H100 has them.
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute name, CUdevice /*device*/) {
  switch (name) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, 9);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, 0);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return give(value, 132);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return give(value, 227 << 10);
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  return give(context, &primary_context);
}
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, current_context); }
CUresult cuCtxPushCurrent(CUcontext context) { return give(&current_context, context); }
CUresult cuCtxPopCurrent(CUcontext* context) {
  return give(context, std::exchange(current_context, nullptr));
}
CUresult cuCtxSynchronize() { return in_context(); }

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  return give(stream, new CUstream_st);
}
CUresult cuStreamDestroy(CUstream stream) { return destroy(stream); }
CUresult cuStreamQuery(CUstream /*stream*/) { return in_context(); }
CUresult cuStreamSynchronize(CUstream /*stream*/) { return in_context(); }
CUresult cuStreamWaitEvent(CUstream /*stream*/, CUevent /*event*/, unsigned /*flags*/) {
  return in_context();
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) { return give(event, new CUevent_st); }
CUresult cuEventDestroy(CUevent event) { return destroy(event); }
CUresult cuEventRecord(CUevent event, CUstream /*stream*/) {
  return give(&event->time, std::chrono::steady_clock::now());
}
CUresult cuEventQuery(CUevent /*event*/) { return CUDA_SUCCESS; }
CUresult cuEventSynchronize(CUevent /*event*/) { return CUDA_SUCCESS; }
CUresult cuEventElapsedTime(float* ms, CUevent begin, CUevent end) {
  return give(ms, std::chrono::duration<float, std::milli>(end->time - begin->time).count());
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* /*properties*/) {
  return give(pool, nullptr);
}
CUresult cuMemPoolTrimTo(CUmemoryPool /*pool*/, std::size_t /*bytes*/) { return CUDA_SUCCESS; }
CUresult cuMemPoolSetAttribute(CUmemoryPool /*pool*/, CUmemPool_attribute name, void* /*value*/) {
  return name == CU_MEMPOOL_ATTR_USED_MEM_HIGH ? give(&peak_bytes, 0) : CUDA_SUCCESS;
}
CUresult cuMemPoolGetAttribute(CUmemoryPool /*pool*/, CUmemPool_attribute name, void* value) {
  return give(static_cast<cuuint64_t*>(value),
              name == CU_MEMPOOL_ATTR_USED_MEM_HIGH ? peak_bytes : used_bytes);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* memory, std::size_t bytes, CUmemoryPool /*pool*/,
                                 CUstream /*stream*/) {
  if (bytes > kTotalBytes) return CUDA_ERROR_OUT_OF_MEMORY;
  const std::size_t pages = round_up(bytes, kPage);
  auto* start = static_cast<std::byte*>(
      mmap(nullptr, pages + kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  std::memset(start, 0xff, pages);
  mprotect(start + pages, kPage, PROT_NONE);
  *memory = std::bit_cast<CUdeviceptr>(start + pages - round_up(bytes, kAlignment));
  const std::lock_guard lock(device_mutex);
  peak_bytes = std::max(peak_bytes, used_bytes += allocations[*memory] = bytes);
  return in_context();
}

CUresult cuMemFreeAsync(CUdeviceptr memory, CUstream /*stream*/) {
  const std::lock_guard lock(device_mutex);
  const auto allocation = allocations.extract(memory);
  if (!allocation) return CUDA_ERROR_INVALID_VALUE;
  used_bytes -= allocation.mapped();
  munmap(std::bit_cast<void*>(memory / kPage * kPage),
         round_up(allocation.mapped(), kPage) + kPage);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  emulator::submit(
      stream, [=] { std::memcpy(std::bit_cast<void*>(to), std::bit_cast<void*>(from), bytes); });
  return in_context();
}

/// The image is the path of a shared library.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  void* library = dlopen(static_cast<const char*>(image), RTLD_NOW | RTLD_LOCAL);
  return library != nullptr ? give(module, new CUmod_st{library}) : CUDA_ERROR_INVALID_IMAGE;
}
CUresult cuModuleUnload(CUmodule module) {
  dlclose(module->library);
  return destroy(module);
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  module->kernel = dlsym(module->library, name);
  return module->kernel != nullptr ? give(function, reinterpret_cast<CUfunction>(module))
                                   : CUDA_ERROR_NOT_FOUND;
}
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute /*name*/, int value) {
  return give(&reinterpret_cast<CUmodule>(function)->most_shared_bytes, value);
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned /*y*/, unsigned /*z*/,
                        unsigned threads, unsigned /*y*/, unsigned /*z*/, unsigned shared_bytes,
                        CUstream stream, void** /*parameters*/, void** extra) {
  const CUmod_st module = *reinterpret_cast<CUmodule>(function);
  if (blocks == 0 || threads % 32 != 0 || threads > 1024 ||
      std::cmp_greater(shared_bytes, module.most_shared_bytes)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const auto* words = static_cast<const std::int64_t*>(extra[1]);
  const std::size_t length = *static_cast<std::size_t*>(extra[3]) / sizeof *words;
  const std::vector arguments(words, words + length);
  emulator::submit(stream, [=] {
    emulator::run_grid(module.library, module.kernel, {blocks, threads, shared_bytes}, arguments);
  });
  return in_context();
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  return give(&stream->capture, new CUgraph_st);
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return give(graph, std::exchange(stream->capture, nullptr));
}
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  const bool active = stream != CU_STREAM_LEGACY && stream->capture != nullptr;
  return give(status, active ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}
CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return destroy(graph); }
CUresult cuGraphInstantiateWithFlags(CUgraphExec* ready, CUgraph graph,
                                     unsigned long long /*flags*/) {
  return give(ready, new CUgraphExec_st{*graph});
}
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  for (const std::function<void()>& node : graph->nodes) emulator::submit(stream, node);
  return in_context();
}
