// cuDNN's graph interface, with one engine: a forward convolution of float32.
#include <cudnn.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "emulator.h"

namespace {

using Numbers = std::vector<std::int64_t>;

struct Description {
  cudnnBackendDescriptorType_t type;
  std::map<cudnnBackendAttributeName_t, Numbers> numbers;
  std::map<cudnnBackendAttributeName_t, Description> parts;
  bool final = false;

  const Numbers& operator()(cudnnBackendAttributeName_t name) const { return numbers.at(name); }
  const Description& operator[](cudnnBackendAttributeName_t name) const { return parts.at(name); }
};

Description& described(cudnnBackendDescriptor_t descriptor) {
  return *static_cast<Description*>(descriptor);
}

CUstream dnn_stream = nullptr;

struct Image {
  Numbers shape, strides;
  float* data = nullptr;

  explicit Image(const Description& tensor)
      : shape(tensor(CUDNN_ATTR_TENSOR_DIMENSIONS)), strides(tensor(CUDNN_ATTR_TENSOR_STRIDES)) {}

  /// Steps `at` on over the axes from `first` on, and says whether there was another element.
  bool next(Numbers& at, int first) const {
    for (auto axis = std::ssize(at) - 1; axis >= first; --axis) {
      if (++at[axis] < shape[axis]) return true;
      at[axis] = 0;
    }
    return false;
  }
  float& operator[](const Numbers& at) const {
    std::int64_t offset = 0;
    for (std::size_t axis = 0; axis < at.size(); ++axis) offset += at[axis] * strides[axis];
    return data[offset];
  }
};

struct Filtering {
  Image x, w, y;
  Numbers before, after, steps, dilations;

  Filtering(const Description& operation, const Description& how)
      : x(operation[CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X]),
        w(operation[CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W]),
        y(operation[CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y]),
        before(how(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS)),
        after(how(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS)),
        steps(how(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES)),
        dilations(how(CUDNN_ATTR_CONVOLUTION_DILATIONS)) {}
  explicit Filtering(const Description& operation)
      : Filtering(operation, operation[CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC]) {}

  bool is_valid() const {
    bool valid = steps.size() >= 2 && x.shape.size() == steps.size() + 2 &&
                 x.shape[1] % w.shape[1] == 0 && y.shape[0] == x.shape[0] &&
                 y.shape[1] == w.shape[0];
    for (std::size_t i = 0; valid && i < steps.size(); ++i) {
      const std::int64_t reach = (w.shape[2 + i] - 1) * dilations[i] + 1;
      valid = y.shape[2 + i] == 1 + (x.shape[2 + i] + before[i] + after[i] - reach) / steps[i];
    }
    return valid;
  }

  void operator()() const {
    const std::int64_t group_outputs = w.shape[0] / (x.shape[1] / w.shape[1]);
    Numbers out(y.shape.size());
    Numbers tap = out;
    Numbers in = out;
    do {
      double sum = 0;
      tap[0] = out[1];
      in[0] = out[0];
      do {
        in[1] = out[1] / group_outputs * w.shape[1] + tap[1];
        bool inside = true;
        for (std::size_t i = 0; i < steps.size(); ++i) {
          in[2 + i] = out[2 + i] * steps[i] + tap[2 + i] * dilations[i] - before[i];
          inside = inside && 0 <= in[2 + i] && in[2 + i] < x.shape[2 + i];
        }
        if (inside) sum += static_cast<double>(x[in]) * w[tap];
      } while (w.next(tap, 1));
      y[out] = static_cast<float>(sum);
    } while (y.next(out, 0));
  }
};

}  // namespace

const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "refused by the emulator"; }
void cudnnGetLastErrorString(char* /*text*/, std::size_t /*size*/) {}
cudnnStatus_t cudnnCreate(cudnnHandle_t* /*handle*/) { return CUDNN_STATUS_SUCCESS; }

cudnnStatus_t cudnnSetStream(cudnnHandle_t /*handle*/, cudaStream_t stream) {
  dnn_stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* descriptor) {
  *descriptor = new Description{type};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete &described(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, std::int64_t count,
                                       const void* values) {
  Description& own = described(descriptor);
  if (own.final) return CUDNN_STATUS_BAD_PARAM;
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    const Description& part = described(*static_cast<const cudnnBackendDescriptor_t*>(values));
    if (!part.final) return CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED;
    own.parts.emplace(name, part);
  } else if (type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR) {
    std::memcpy((own.numbers[name] = Numbers(count)).data(), values, count * sizeof(std::int64_t));
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  Description& own = described(descriptor);
  if (own.type == CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR) return CUDNN_STATUS_NOT_SUPPORTED;
  own.final =
      own.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR ? Filtering(own).is_valid()
      : own.type == CUDNN_BACKEND_TENSOR_DESCRIPTOR
          ? std::ranges::min(Image(own).shape) > 0 && std::ranges::min(Image(own).strides) > 0
          : true;
  return own.final ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

/// An engine's configuration is a copy of the heuristic. It has no notes, and needs no workspace.
cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t /*type*/,
                                       std::int64_t /*wanted*/, std::int64_t* count, void* values) {
  *count = name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE ? 0 : 1;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    described(*static_cast<cudnnBackendDescriptor_t*>(values)) = described(descriptor);
  }
  if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) *static_cast<std::int64_t*>(values) = 0;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t /*handle*/, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t operands) {
  const Description& operation =
      described(plan)[CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG]
                     [CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH][CUDNN_ATTR_OPERATIONGRAPH_OPS];
  const Numbers& ids = described(operands)(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const Numbers& addresses = described(operands)(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  Filtering filtering(operation);
  for (const auto& [name, image] :
       {std::pair{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, &filtering.x},
        {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, &filtering.w},
        {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, &filtering.y}}) {
    const Description& tensor = operation[name];
    const std::int64_t address =
        addresses.at(std::ranges::find(ids, tensor(CUDNN_ATTR_TENSOR_UNIQUE_ID)[0]) - ids.begin());
    if (address % tensor(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)[0] != 0)
      return CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER;
    image->data = std::bit_cast<float*>(address);
  }
  emulator::submit(dnn_stream, filtering);
  return CUDNN_STATUS_SUCCESS;
}
