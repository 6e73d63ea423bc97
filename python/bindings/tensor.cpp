// The type tilecast.Tensor: its life, its properties and its conversions.
#include <Python.h>
#include <nanobind/stl/optional.h>
#include <structmember.h>
#include <tilecast/creation.h>
#include <unistd.h>

#include <array>
#include <functional>

#include "base/long_work.h"
#include "bindings.h"
#include "layout/axes.h"
#include "tensor/storage.h"

namespace tilecast::python {

PyTypeObject* tensor_type = nullptr;

namespace {

using namespace nb::literals;

void deallocate(PyObject* self) {
  auto* object = reinterpret_cast<TensorObject*>(self);
  if (object->weak_references != nullptr) PyObject_ClearWeakRefs(self);
  std::destroy_at(&object->tensor);
  PyObject_Free(self);
  Py_DECREF(tensor_type);
}

/// At exit Python ends a daemon thread by unwinding it from here, which would abort the process.
/// Such a thread sleeps instead.
void retake_lock(void* state) {
  struct Sleeper {
    bool armed = true;
    ~Sleeper() {
      while (armed) pause();
    }
  } sleeper;
  PyEval_RestoreThread(static_cast<PyThreadState*>(state));
  sleeper.armed = false;
}

template <auto kGet>
PyGetSetDef property(const char* name, const char* doc) {
  const getter get = [](PyObject* self, void*) {
    return guarded([&] { return nb::cast(std::invoke(kGet, held_tensor(self))); });
  };
  return {name, get, nullptr, doc, nullptr};
}

Tensor reversed_axes(const Tensor& x) {
  Tensor result = x;
  for (int axis = 0; axis < x.dim() / 2; ++axis) result = result.transpose(axis, -1 - axis);
  return result;
}
Tensor transposed_matrices(const Tensor& x) { return x.transpose(-2, -1); }
int64_t item_bytes(const Tensor& x) { return size_of(x.dtype()); }
int64_t all_bytes(const Tensor& x) { return x.numel() * item_bytes(x); }
bool is_read_only(const Tensor& x) { return !x.storage()->writable(); }

PyTypeObject* make_tensor_type() {
  static std::array properties{
      property<&Tensor::shape>("shape", "The size of each axis."),
      property<&Tensor::dtype>("dtype", "The element type, as a NumPy dtype."),
      property<&Tensor::device>("device", "'cpu' or 'cuda'."),
      property<&Tensor::dim>("ndim", "The number of axes."),
      property<&Tensor::is_deferred>("is_deferred", "Whether it is a copy that is yet to be made."),
      property<is_read_only>("readonly", "Whether its memory may not be written."),
      property<item_bytes>("itemsize", "The bytes of one element."),
      property<all_bytes>("nbytes", "The bytes of all elements."),
      property<reversed_axes>("T", "A view with the axes in reverse order."),
      property<transposed_matrices>("mT", "A view with the last two axes swapped."),
      PyGetSetDef{}};
  static std::array<PyMemberDef, 2> members{
      {{"__weaklistoffset__", T_PYSSIZET, offsetof(TensorObject, weak_references), READONLY}}};
  std::vector<PyType_Slot> slots{
      {Py_tp_dealloc, reinterpret_cast<void*>(deallocate)},
      {Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
      {Py_bf_releasebuffer, reinterpret_cast<void*>(release_buffer)},
      {Py_tp_getset, properties.data()},
      {Py_tp_members, members.data()},
      {Py_tp_doc, const_cast<char*>("A typed, strided view of shared memory. See `asarray` and "
                                    "`tensor` for how to make one.")}};
  add_arithmetic_slots(slots);
  add_subscript_slots(slots);
  slots.emplace_back();
  PyType_Spec spec{"tilecast.Tensor", sizeof(TensorObject), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION,
                   slots.data()};
  PyObject* type = PyType_FromSpec(&spec);
  if (type == nullptr) throw nb::python_error();
  return reinterpret_cast<PyTypeObject*>(type);
}

void bind_queries(nb::module_& module) {
  using Axis = std::optional<int64_t>;
  def(
      module, "size", As::method,
      [](const Tensor& x, Axis axis) {
        return axis ? nb::cast(x.size(*axis)) : nb::cast(x.shape());
      },
      "self"_a, "dim"_a = nb::none(), "The shape, or the size of one axis.");
  def(
      module, "stride", As::method,
      [](const Tensor& x, Axis axis) {
        return axis ? nb::cast(x.stride(*axis)) : nb::cast(x.strides());
      },
      "self"_a, "dim"_a = nb::none(), "The strides in elements, or that of one axis.");
  using Count = int64_t (*)(const Tensor&);
  const auto count = [&](const char* name, As as, Count function, const char* doc) {
    def(module, name, as, function, doc);
  };
  count(
      "dim", As::method, [](const Tensor& x) -> int64_t { return x.dim(); }, "The number of axes.");
  count("numel", As::both, [](const Tensor& x) { return x.numel(); }, "The number of elements.");
  count("element_size", As::method, item_bytes, "The bytes of one element.");
  count(
      "storage_offset", As::method, [](const Tensor& x) { return x.storage_offset(); },
      "How many elements into its storage it starts.");
  count(
      "data_ptr", As::method,
      [](const Tensor& x) {
        return reinterpret_cast<int64_t>(x.device() == Device::cpu ? x.data_ptr() : x.device_ptr());
      },
      "The address of the first element. Makes a deferred copy, and waits for queued writes.");
  def(
      module, "is_contiguous", As::method,
      [](const Tensor& x, MemoryFormat format) { return x.is_contiguous(format); }, "self"_a,
      "memory_format"_a = MemoryFormat::contiguous, "Whether it has that format, without gaps.");
  def(
      module, "item", As::method, [](const Tensor& x) { return x.item(); },
      "The only element, as a Python number.");
  def(module, "shares_memory", As::function, shares_memory, "a"_a, "b"_a,
      "Whether a write to one could change an element of the other.");
}

/// `self` itself where no copy was needed, as in PyTorch.
nb::object unless_same(nb::handle self, Tensor result) {
  const bool same = is_tensor(self) && held_tensor(self).storage() == result.storage();
  return same ? nb::borrow(self) : wrap(std::move(result));
}

nb::object convert(nb::handle self, nb::handle first, std::optional<Device> device, bool copy,
                   std::optional<MemoryFormat> format) {
  const Tensor given = to_tensor(self);
  const bool is_device = names_a_device(first);
  if (is_device) device = to_device(first);
  const Tensor x = device ? given.to(*device) : given;
  const DType wanted = is_device || first.is_none() ? x.dtype() : to_dtype(first);
  const bool stays = wanted == x.dtype() && (!format || x.is_contiguous(*format));
  if (stays && (!copy || x.device() != given.device())) return unless_same(self, x);
  if (!stays && !format) return wrap(x.to(wanted));
  return nb::cast(empty_like(x, wanted, format).copy_(x));
}

void bind_copies(nb::module_& module) {
  using Format = std::optional<MemoryFormat>;
  def(
      module, "contiguous", As::both,
      [](nb::handle x, MemoryFormat format) {
        return unless_same(x, to_tensor(x).contiguous(format));
      },
      "input"_a, "memory_format"_a = MemoryFormat::contiguous,
      "The tensor itself if it has that format, and otherwise a copy that has.");
  def(
      module, "clone", As::both, [](const Tensor& x, Format format) { return x.clone(format); },
      "input"_a, nb::kw_only(), "memory_format"_a = nb::none(),
      "A copy. It keeps the order of the axes in memory, unless a format is given.");
  def(module, "to", As::method, convert, "self"_a, "dtype"_a = nb::none(), nb::kw_only(),
      "device"_a = nb::none(), "copy"_a = false, "memory_format"_a = nb::none(),
      "The tensor in that dtype and format, on that device: itself if it is, unless `copy` is "
      "set.\n\nThe first argument may name the device instead.");
  def(
      module, "copy_", As::method,
      [](nb::handle self, const Tensor& source) {
        to_tensor(self).copy_(source);
        return nb::borrow(self);
      },
      "self"_a, "src"_a, "Writes `src`, broadcast and converted. The two may overlap.");
  def(
      module, "fill_", As::method,
      [](nb::handle self, Scalar value) {
        to_tensor(self).fill_(value);
        return nb::borrow(self);
      },
      "self"_a, "value"_a, "Sets every element.");
}

}  // namespace

Tensor& held_tensor(nb::handle object) {
  Tensor& tensor = reinterpret_cast<TensorObject*>(object.ptr())->tensor;
  if (!tensor.defined()) throw_undefined_tensor();
  return tensor;
}

nb::object wrap(Tensor&& tensor) {
  if (!tensor.defined()) return nb::none();
  TensorObject* object = PyObject_New(TensorObject, tensor_type);
  if (object == nullptr) throw nb::python_error();
  object->weak_references = nullptr;
  std::construct_at(&object->tensor, std::move(tensor));
  return nb::steal(&object->base);
}

void bind_tensor(nb::module_& module) {
  LongWork::hooks = {
      []() -> void* { return PyGILState_Check() != 0 ? PyEval_SaveThread() : nullptr; },
      retake_lock};
  // The type and its methods live as long as the process.
  nb::set_leak_warnings(false);
  tensor_type = make_tensor_type();
  module.attr("Tensor") = nb::handle(tensor_type);
  nb::enum_<MemoryFormat>(module, "memory_format", "An order of the axes in memory.")
      .value("contiguous_format", MemoryFormat::contiguous)
      .value("channels_last", MemoryFormat::channels_last)
      .export_values();
  bind_queries(module);
  bind_copies(module);
}

}  // namespace tilecast::python
