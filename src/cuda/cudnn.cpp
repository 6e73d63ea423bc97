// Convolution and attention through cuDNN's graph interface.
#include "cuda/cudnn.h"

#include <cudnn.h>

#include <algorithm>
#include <array>

#include "base/check.h"
#include "layout/axes.h"

namespace tilecast::cuda {
namespace {

using cuda::check_status;

constexpr int64_t kMostDnnWorkspace = 256 << 20;

void check_status(cudnnStatus_t status, std::string_view function) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  TC_FUNCTION(cudnn, cudnnGetLastErrorString)(detail.data(), detail.size());
  fail(ErrorKind::unsupported, "{} failed: {} {}", function,
       TC_FUNCTION(cudnn, cudnnGetErrorString)(status), detail.data());
}

/// One thread at a time may use it.
struct DnnHandle {
  cudnnHandle_t handle = nullptr;
  std::mutex mutex;

  DnnHandle() { TC_CALL(cudnn, cudnnCreate, &handle); }

  /// Captures have their own, since a handle's inner streams take part in them.
  static DnnHandle& get(bool capturing = false) {
    static auto* const both = new std::array<DnnHandle, 2>;
    return (*both)[capturing ? 1 : 0];
  }
};

/// It keeps alive the descriptors that it was given.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    TC_CALL(cudnn, cudnnBackendCreateDescriptor, type, &made);
    held_ = owned(made, TC_FUNCTION(cudnn, cudnnBackendDestroyDescriptor));
  }

  cudnnBackendDescriptor_t get() const { return held_.get(); }

  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t size,
                  const void* values) {
    TC_CALL(cudnn, cudnnBackendSetAttribute, get(), name, type, size, values);
    return *this;
  }
  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return set(name, type, 1, static_cast<const void*>(&value));
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Dims& values) {
    return set(name, CUDNN_TYPE_INT64, values.size(), values.data());
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& part) {
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, parts_.emplace_back(part).get());
  }

  cudnnStatus_t try_finalize() const { return TC_TRY(cudnn, cudnnBackendFinalize, get()); }
  const Descriptor& finalize() const {
    check_status(try_finalize(), "cudnnBackendFinalize");
    return *this;
  }

  /// Fills `values`, and gives how many there are.
  template <class T>
  int64_t read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
               std::span<T> values) const {
    int64_t size = 0;
    TC_CALL(cudnn, cudnnBackendGetAttribute, get(), name, type, std::ssize(values), &size,
            static_cast<void*>(values.data()));
    return std::min(size, std::ssize(values));
  }

 private:
  std::vector<Descriptor> parts_;
  Owned<cudnnBackendDescriptor_t> held_;
};

/// Operand i has the id i + 1.
Descriptor describe_tensor(int operand, const Layout& layout, DType dtype, int64_t alignment,
                           bool on_host = false) {
  const cudnnDataType_t type = dtype == DType::float32   ? CUDNN_DATA_FLOAT
                               : dtype == DType::float16 ? CUDNN_DATA_HALF
                                                         : CUDNN_DATA_BFLOAT16;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, layout.shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, layout.strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Dims{operand + 1})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Dims{alignment})
      .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, on_host)
      .finalize();
}

/// Whether an engine is repeatable, rounds no more than was allowed, and uses no transform, which
/// would spread an outlier beyond its receptive field.
bool is_acceptable(const Descriptor& config, bool tensor_cores) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  std::array handle{engine.get()};
  config.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR,
              std::span<cudnnBackendDescriptor_t>(handle));
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  const int64_t size = engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                   std::span<cudnnBackendNumericalNote_t>(notes));
  return std::ranges::all_of(std::span(notes).first(size), [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && tensor_cores);
  });
}

struct DnnPlan {
  Descriptor plan;
  int64_t workspace_bytes;

  /// `addresses` has one for each operand.
  void launch(const Task& task, std::span<void* const> addresses) const {
    Dims ids;
    for (int i = 0; i < count(addresses); ++i) ids.push_back(i + 1);
    const Descriptor operands =
        Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
            .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
            .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, ids.size(),
                 static_cast<const void*>(addresses.data()))
            .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace_of(task))
            .finalize();
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    TC_CALL(driver, cuStreamIsCapturing, handle_of(task.launch->stream), &capture);
    DnnHandle& dnn = DnnHandle::get(capture != CU_STREAM_CAPTURE_STATUS_NONE);
    const std::lock_guard lock(dnn.mutex);
    TC_CALL(cudnn, cudnnSetStream, dnn.handle, handle_of(task.launch->stream));
    TC_CALL(cudnn, cudnnBackendExecute, dnn.handle, plan.get(), operands.get());
  }
};

/// The engines that a heuristic names, the best first.
std::vector<Descriptor> engines_for(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  constexpr int kMostEngines = 64;
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (heuristic.try_finalize() != CUDNN_STATUS_SUCCESS) return {};
  std::vector<Descriptor> configs;
  std::array<cudnnBackendDescriptor_t, kMostEngines> handles{};
  configs.reserve(handles.size());
  for (auto& handle : handles)
    handle = configs.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get();
  const int64_t size = heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                      std::span<cudnnBackendDescriptor_t>(handles));
  return {configs.begin(), configs.begin() + size};
}

/// With the first acceptable engine, so that timing decides nothing.
std::optional<DnnPlan> plan_of(const Descriptor& operation, bool tensor_cores) {
  DnnHandle& dnn = DnnHandle::get();
  const std::lock_guard lock(dnn.mutex);
  // The last launch may have left a stream there that is gone.
  TC_CALL(cudnn, cudnnSetStream, dnn.handle, nullptr);
  if (operation.try_finalize() != CUDNN_STATUS_SUCCESS) return std::nullopt;
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, dnn.handle);
  if (graph.try_finalize() != CUDNN_STATUS_SUCCESS) return std::nullopt;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& config : engines_for(graph, mode)) {
      if (!is_acceptable(config, tensor_cores)) continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config)
          .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, dnn.handle);
      if (plan.try_finalize() != CUDNN_STATUS_SUCCESS) continue;
      int64_t bytes = 0;
      plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, std::span(&bytes, 1));
      if (bytes <= kMostDnnWorkspace) return DnnPlan{plan, bytes};
    }
  }
  return std::nullopt;
}

DnnPlan plan_convolution(const Convolution& conv, int64_t alignment) {
  const WindowGeometry& window = conv.window;
  const auto tensor = [&](int operand, const Layout& layout) {
    const Layout dense = Layout::dense(layout.shape, order_with_last(layout.rank(), 1));
    return describe_tensor(operand, dense, DType::float32, alignment);
  };
  Descriptor operation(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, tensor(0, conv.out))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, tensor(1, conv.image))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, tensor(2, conv.filters))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
           Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
               .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
               .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
                    CUDNN_CROSS_CORRELATION)
               .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Dims{window.kernel.size()})
               .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, window.pads_before)
               .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, window.pads_after)
               .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, window.dilations)
               .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, window.strides)
               .finalize());
  const std::optional<DnnPlan> plan = plan_of(operation, conv.tensor_cores);
  if (!plan) {
    fail(ErrorKind::unsupported,
         "cuDNN has no engine for an image of shape {} and filters of shape {}", conv.image.shape,
         conv.filters.shape);
  }
  return *plan;
}

}  // namespace

Kernel convolution_kernel(Convolution convolution) {
  // cuDNN takes two or three spatial axes.
  if (WindowGeometry& window = convolution.window; window.kernel.size() == 1) {
    for (Layout* x : {&convolution.out, &convolution.image, &convolution.filters})
      *x = x->with_axis(2);
    for (Dims* ones : {&window.kernel, &window.strides, &window.dilations}) ones->insert(0, 1);
    for (Dims* zeros : {&window.pads_before, &window.pads_after}) zeros->insert(0, 0);
  }
  const auto launcher = [](const DnnPlan& plan) {
    return Launcher([plan](const Task& task) {
      plan.launch(task, std::array<void*, 3>{task.data[0], task.data[1], task.data[2]});
    });
  };
  const DnnPlan usual = plan_convolution(convolution, kPackBytes);
  // The plan has set no workspace aside for this one.
  const auto unaligned = [=]() -> Launcher {
    const DnnPlan plan = plan_convolution(convolution, sizeof(float));
    return [run = launcher(plan), bytes = scratch_for(plan.workspace_bytes)](Task task) {
      const DeviceStream& stream = task.launch->stream;
      if (bytes > 0) task.scratch = stream.allocate(bytes);
      run(task);
      if (bytes > 0) stream.release(task.scratch);
    };
  };
  const Layout& filters = convolution.filters;
  return {.name = "conv",
          .scratch_bytes = scratch_for(usual.workspace_bytes),
          .flops = 2 * convolution.out.numel() * (filters.numel() / filters.shape[0]),
          .run = by_alignment(std::vector(3, kPackBytes), launcher(usual), unaligned),
          .algorithm = convolution.tensor_cores ? "cuDNN tf32" : "cuDNN",
          .matrix = true,
          .device = Device::cuda};
}

std::optional<Kernel> fused_attention_kernel(const AttentionLayouts& layouts, DType dtype,
                                             float scale, std::function<Launcher()> make_other) {
  const auto& [out, q, k, v, extras] = layouts;
  const Layout one = Layout::dense({1, 1, 1, 1});
  Descriptor operation(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, describe_tensor(0, out, dtype, kPackBytes))
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, describe_tensor(1, q, dtype, kPackBytes))
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC,
           describe_tensor(2, k.permuted({0, 1, 3, 2}), dtype, kPackBytes))
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, describe_tensor(3, v, dtype, kPackBytes))
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC,
           describe_tensor(4, one, DType::float32, kPackBytes, true));
  const std::optional<DnnPlan> plan = plan_of(operation, true);
  if (!plan) return std::nullopt;
  const auto launch = [plan = *plan, scale](const Task& task) {
    alignas(kPackBytes) float factor = scale;
    plan.launch(task, std::array<void*, 5>{task.data[0], task.data[1], task.data[2], task.data[3],
                                           &factor});
  };
  return Kernel{.name = "attention",
                .scratch_bytes = scratch_for(plan->workspace_bytes),
                .flops = 2 * (q.numel() + out.numel()) * k.shape.back(),
                .run = by_alignment(std::vector(4, kPackBytes), launch, std::move(make_other)),
                .algorithm = "cuDNN",
                .matrix = true,
                .device = Device::cuda};
}

}  // namespace tilecast::cuda
