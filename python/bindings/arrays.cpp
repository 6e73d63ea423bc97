// Tensors to and from other libraries' arrays, by DLPack and the buffer protocol.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <array>

#include "base/check.h"
#include "bindings.h"
#include "ops/eager.h"
#include "tensor/overlap.h"
#include "tensor/storage.h"
#include "visit.h"

namespace tilecast::python {
namespace {

using namespace nb::literals;
using Code = nb::dlpack::dtype_code;

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  const char kind = info(dtype).kind;
  const Code code = dtype == DType::bfloat16 ? Code::Bfloat
                    : kind == 'b'            ? Code::Bool
                    : kind == 'i'            ? Code::Int
                    : kind == 'u'            ? Code::UInt
                                             : Code::Float;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

Tensor from_misaligned(const Blob& blob) {
  Layout layout{blob.shape, blob.strides};
  const auto [low, high] = layout.extent();
  layout.offset = -low;
  const int64_t size = size_of(blob.dtype);
  const auto* start = static_cast<const std::byte*>(blob.data) + low * size;
  const Tensor bytes =
      from_blob({start, DType::uint8, {(high - low) * size}, {1}, false, blob.owner});
  return {bytes.storage(), blob.dtype, layout};
}

/// A stream's thread, or a future's, may be the last to let go of it.
template <class Array>
struct Borrowed {
  Array array;

  ~Borrowed() {
    const Visit visit;
    array = {};
  }
};

/// Nothing for what is no array, or one whose elements must be aligned and are not.
template <class Place, class... ReadOnly>
std::optional<Tensor> try_borrow_as(nb::handle object, bool frozen, bool aligned = true) {
  const auto owner = std::make_shared<Borrowed<nb::ndarray<Place, ReadOnly...>>>();
  auto* const array = &owner->array;
  if (!nb::try_cast(object, *array, false) || !array->is_valid()) return std::nullopt;
  for (const DTypeInfo& type : kDTypes) {
    if (dlpack_dtype(type.dtype) != array->dtype()) continue;
    const Blob blob{array->data(),
                    type.dtype,
                    Dims(array->shape_ptr(), array->shape_ptr() + array->ndim()),
                    Dims(array->stride_ptr(), array->stride_ptr() + array->ndim()),
                    sizeof...(ReadOnly) == 0,
                    owner,
                    frozen,
                    std::same_as<Place, nb::device::cpu> ? Device::cpu : Device::cuda};
    if (reinterpret_cast<std::uintptr_t>(blob.data) % type.size == 0) return from_blob(blob);
    if (!aligned) return from_misaligned(blob);
  }
  return std::nullopt;
}

template <class Place = nb::device::cpu>
std::optional<Tensor> try_borrow(nb::handle object, bool frozen) {
  std::optional<Tensor> tensor = try_borrow_as<Place>(object, frozen);
  return tensor ? tensor : try_borrow_as<Place, nb::ro>(object, frozen);
}

/// Keeps a tensor's storage alive, and marked as exported.
class Export {
 public:
  explicit Export(const Tensor& tensor) : storage_(tensor.storage()) {
    storage_of(tensor).expose();
    for (int axis = 0; axis < tensor.dim(); ++axis) {
      shape.push_back(tensor.shape()[axis]);
      byte_strides.push_back(tensor.strides()[axis] * size_of(tensor.dtype()));
    }
  }
  Export(const Export&) = delete;
  Export& operator=(const Export&) = delete;
  ~Export() { storage_->conceal(); }

  PerAxis<Py_ssize_t> shape, byte_strides;

 private:
  std::shared_ptr<Storage> storage_;
};

bool takes_writes(const Tensor& tensor) {
  return tensor.storage()->writable() && !overlaps_itself(tensor.layout());
}

template <class Framework>
nb::object export_array(const Tensor& tensor, bool writable) {
  const PerAxis<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::capsule owner(new Export(tensor),
                          [](void* held) noexcept { delete static_cast<Export*>(held); });
  const auto as = [&]<class... ReadOnly>() -> nb::object {
    return nb::ndarray<Framework, ReadOnly...>(
               address_in_storage(tensor), shape.size(), shape.data(), owner,
               tensor.strides().data(), dlpack_dtype(tensor.dtype()), dlpack_code(tensor.device()))
        .cast();
  };
  return writable ? as.template operator()<>() : as.template operator()<nb::ro>();
}

nb::object to_dlpack(const Tensor& tensor, nb::handle stream, nb::handle max_version,
                     nb::handle device, std::optional<bool> copy) {
  const bool on_cpu = tensor.device() == Device::cpu;
  if (on_cpu && !stream.is_none()) throw nb::buffer_error("a tensor on the CPU takes no stream");
  if (!device.is_none() && !device.equal(nb::make_tuple(dlpack_code(tensor.device()), 0))) {
    throw nb::buffer_error("the tensor is exported on its own device; move it with to() first");
  }
  const bool has_flags = !max_version.is_none() && to_integer(max_version[0]) >= 1;
  const bool backwards = std::ranges::any_of(tensor.strides(), [](int64_t s) { return s < 0; });
  const bool must_copy = backwards || (!has_flags && !tensor.storage()->writable());
  if (must_copy && copy == false) {
    throw nb::buffer_error(backwards ? "negative strides are exported only as a copy"
                                     : "DLPack before 1.0 takes read-only memory only as a copy");
  }
  const Tensor exported = must_copy || copy == true ? copy_of(tensor) : tensor;
  const nb::object array =
      export_array<nb::array_api>(exported, !has_flags || takes_writes(exported));
  if (!on_cpu) hand_over(exported, stream);
  return array.attr("__dlpack__")("max_version"_a = max_version);
}

/// The struct module's letter, in the order of DType. bfloat16 has none.
constexpr std::array<const char*, kDTypes.size()> kFormats{"?", "b", "h", "i",     "l", "B", "H",
                                                           "I", "L", "e", nullptr, "f", "d"};

void fill_buffer(const Tensor& tensor, Py_buffer& view, int flags) {
  const auto wants = [&](int request) { return (flags & request) == request; };
  const auto refuse = [](const char* why) { throw_python_error(PyExc_BufferError, why); };
  const char* format = kFormats[static_cast<std::size_t>(tensor.dtype())];
  if (tensor.device() != Device::cpu) refuse("the tensor is on the GPU; copy it with cpu()");
  if (format == nullptr) refuse("the buffer protocol has no bfloat16; use DLPack");
  const bool writable = takes_writes(tensor);
  if (wants(PyBUF_WRITABLE) && !writable) refuse("the tensor is read-only");
  auto held = std::make_unique<Export>(tensor);
  view = {.buf = address_in_storage(tensor),
          .len = tensor.numel() * size_of(tensor.dtype()),
          .itemsize = size_of(tensor.dtype()),
          .readonly = writable ? 0 : 1,
          .ndim = tensor.dim(),
          .format = wants(PyBUF_FORMAT) ? const_cast<char*>(format) : nullptr,
          .shape = held->shape.data(),
          .strides = held->byte_strides.data()};
  const char order = wants(PyBUF_C_CONTIGUOUS) || !wants(PyBUF_STRIDES) ? 'C'
                     : wants(PyBUF_F_CONTIGUOUS)                        ? 'F'
                     : wants(PyBUF_ANY_CONTIGUOUS)                      ? 'A'
                                                                        : '\0';
  if (order != '\0' && PyBuffer_IsContiguous(&view, order) == 0) {
    refuse("the tensor is not contiguous");
  }
  if (!wants(PyBUF_STRIDES)) view.strides = nullptr;
  if (!wants(PyBUF_ND)) {
    view.shape = nullptr;
    view.ndim = 1;
  }
  view.internal = held.release();
}

bool is_plain_data(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()) ||
         PyFloat_CheckExact(object.ptr()) || PyLong_Check(object.ptr());
}

Tensor as_array(nb::handle data, std::optional<DType> dtype, std::optional<bool> copy,
                bool frozen) {
  const bool plain = is_plain_data(data);
  check(copy == true || plain || !nb::getattr(data, "requires_grad", nb::none()).is(Py_True),
        "the tensor requires grad, and tilecast's operators record none; pass tensor.detach(), or "
        "use torch.compile(..., backend=\"tilecast\")");
  const Tensor shared =
      plain ? borrow_array(helper("from_numbers")(data, dtype), true) : borrow_array(data, frozen);
  const bool converts = dtype && dtype != shared.dtype();
  check(copy != false || !(converts || plain), "the data cannot be shared, but copy is False");
  // The copy of a list is NumPy's, and so may lack the alignment of the library's own memory.
  return converts ? shared.to(*dtype) : copy == true || plain ? shared.clone() : shared;
}

}  // namespace

Tensor borrow_array(nb::handle array, bool frozen) {
  if (is_tensor(array)) return held_tensor(array);
  if (std::optional<Tensor> tensor = try_borrow(array, frozen)) return *tensor;
  if (const nb::object capsule = capsule_on_gpu(array)) {
    const std::optional<Tensor> tensor = try_borrow<nb::device::cuda>(capsule, frozen);
    if (!tensor) fail(ErrorKind::value, "it must hold aligned bools, integers or floats");
    return *tensor;
  }
  const nb::object plain = helper("as_plain_array")(array);
  const auto name = nb::cast<std::string>(plain.attr("dtype").attr("name"));
  const bool is_bfloat16 = name == "bfloat16";
  const std::optional<Tensor> tensor =
      try_borrow(is_bfloat16 ? plain.attr("view")("uint16") : plain, frozen);
  if (!tensor) fail(ErrorKind::value, "it is {}, but must hold bool, integers or floats", name);
  return is_bfloat16 ? Tensor(tensor->storage(), DType::bfloat16, tensor->layout()) : *tensor;
}

Tensor borrow_to_read(nb::handle array) {
  const std::optional<Tensor> tensor = try_borrow_as<nb::device::cpu, nb::ro>(array, false, false);
  return tensor ? *tensor : borrow_array(array);
}

Tensor to_tensor(nb::handle object) {
  return is_tensor(object) ? held_tensor(object) : as_array(object, {}, {}, false);
}

nb::object to_numpy(const Tensor& tensor) {
  storage_of(tensor).expect_on_cpu();
  if (tensor.dtype() == DType::bfloat16) {
    return to_numpy({tensor.storage(), DType::uint16, tensor.layout()})
        .attr("view")(numpy_dtype(DType::bfloat16));
  }
  return export_array<nb::numpy>(tensor, takes_writes(tensor));
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) noexcept {
  view->obj = guarded([&] {
    fill_buffer(held_tensor(self), *view, flags);
    return nb::borrow(self);
  });
  return view->obj != nullptr ? 0 : -1;
}

void release_buffer(PyObject* /*self*/, Py_buffer* view) noexcept {
  delete static_cast<Export*>(view->internal);
}

void bind_exchange(nb::module_& module) {
  def(module, "asarray", As::function, as_array, "data"_a, "dtype"_a = nb::none(), nb::kw_only(),
      "copy"_a = nb::none(), "frozen"_a = false,
      "A tensor that shares the memory of an array, a buffer or any DLPack producer.\n\n"
      "`frozen=True` promises that nobody else writes to it, so that its copies may be deferred.");
  def(
      module, "tensor", As::function,
      [](nb::handle data, std::optional<DType> dtype, std::optional<Device> device) {
        const Tensor copy = as_array(data, dtype, true, false);
        return device ? copy.to(*device) : copy;
      },
      "data"_a, "dtype"_a = nb::none(), nb::kw_only(), "device"_a = nb::none(),
      "A copy of an array, a list or a number.");
  def(module, "numpy", As::method, to_numpy, "A NumPy array that shares the tensor's memory.");
  def(module, "__dlpack__", As::method, to_dlpack, "self"_a, nb::kw_only(), "stream"_a = nb::none(),
      "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none());
}

}  // namespace tilecast::python
