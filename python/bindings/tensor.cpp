// The type tilecast.Tensor: its life, its properties and its conversions.
#include <Python.h>
#include <nanobind/stl/optional.h>
#include <structmember.h>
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

PyTypeObject* make_type() {
  static std::array properties{
      property<&Tensor::shape>("shape", "The size of each axis."),
      property<&Tensor::dtype>("dtype", "The element type, as a NumPy dtype."),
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
  slots.emplace_back();
  PyType_Spec spec{"tilecast.Tensor", sizeof(TensorObject), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION,
                   slots.data()};
  PyObject* type = PyType_FromSpec(&spec);
  if (type == nullptr) throw nb::python_error();
  return reinterpret_cast<PyTypeObject*>(type);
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
  tensor_type = make_type();
  module.attr("Tensor") = nb::handle(tensor_type);
}

}  // namespace tilecast::python
