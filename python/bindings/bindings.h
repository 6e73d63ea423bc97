// The parts of the extension module, and the conversions that they share.
//
// With this header a parameter of type Tensor takes any array-like, TensorOrScalar takes a number
// too, Dims takes an integer or a sequence of them, and DType takes any name for a dtype.
#pragma once

#include <nanobind/nanobind.h>
#include <tilecast/tensor.h>

#include <optional>
#include <string>
#include <vector>

namespace tilecast::python {

namespace nb = nanobind;

void bind_errors();
void bind_model(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_dsl(nb::module_& module);
void bind_profile(nb::module_& module);
void bind_tensor(nb::module_& module);
void bind_exchange(nb::module_& module);
void bind_views(nb::module_& module);
void bind_elementwise(nb::module_& module);
void bind_reductions(nb::module_& module);
void bind_creation(nb::module_& module);
void bind_indexing(nb::module_& module);
void bind_nn(nb::module_& module);
void bind_streams(nb::module_& module);
void bind_devices(nb::module_& module);

/// The operators of Tensor.
void add_arithmetic_slots(std::vector<PyType_Slot>& slots);
void add_subscript_slots(std::vector<PyType_Slot>& slots);

/// Sets the Python error for the exception that is being handled.
void restore_current_exception() noexcept;
/// Text from a file, which may be damaged.
nb::object from_text(std::string_view text);
[[noreturn]] void throw_python_error(PyObject* type, const std::string& message);

/// Runs the body of a C slot: gives the object that `body` returns, or null with the error set.
PyObject* guarded(const auto& body) noexcept {
  try {
    return body().release().ptr();
  } catch (...) {
    restore_current_exception();
    return nullptr;
  }
}

/// tilecast.Tensor is a plain C type, since the bookkeeping of a nanobind class takes as long as
/// making a view does.
struct TensorObject {
  PyObject base;
  PyObject* weak_references;
  Tensor tensor;
};
extern PyTypeObject* tensor_type;

inline bool is_tensor(nb::handle object) { return Py_TYPE(object.ptr()) == tensor_type; }
/// What a tilecast.Tensor holds. Throws if it was given up.
Tensor& held_tensor(nb::handle object);
nb::object wrap(Tensor&& tensor);

/// Shares the memory of a Tensor or an array, unless its alignment or byte order calls for a copy.
/// Numbers and lists are copied, and their floats become float32.
Tensor to_tensor(nb::handle object);
/// The same, but a list or a number gets NumPy's dtype. `frozen` is as in Blob.
Tensor borrow_array(nb::handle array, bool frozen = false);
/// Never copies an array for being misaligned, as weights that are mapped from a file may be.
/// Kernels read their inputs with instructions that take any address.
Tensor borrow_to_read(nb::handle array);
/// A NumPy array that shares the tensor's memory.
nb::object to_numpy(const Tensor& tensor);
int get_buffer(PyObject* self, Py_buffer* view, int flags) noexcept;
void release_buffer(PyObject* self, Py_buffer* view) noexcept;

/// From its name, or from another library's object that prints as that.
Device to_device(nb::handle object);
/// Whether it is meant as a device, and not as a dtype.
bool names_a_device(nb::handle object);
/// DLPack's number for it.
int dlpack_code(Device device);
/// Readies a tensor on the GPU for the consumer's stream, given as `__dlpack__` takes it.
void hand_over(const Tensor& x, nb::handle stream);
/// The DLPack capsule of an array on the GPU, ready for the current stream. Null for other objects.
nb::object capsule_on_gpu(nb::handle array);

/// A function of tilecast._numpy.
nb::object helper(const char* name);
/// Throws for bfloat16 unless ml_dtypes is installed.
nb::object numpy_dtype(DType dtype);
nb::object from_dtype(DType dtype);
DType to_dtype(nb::handle object);
/// Nothing unless it is a bool, an int or a float of Python's own.
std::optional<Scalar> to_scalar(nb::handle object);
nb::object from_scalar(Scalar value);
std::int64_t to_integer(nb::handle object);
/// From integers, or from one sequence of them.
Dims to_dims(std::span<PyObject* const> objects);
nb::tuple from_dims(const Dims& dims);

/// An argument as an operand. It refers to a tilecast.Tensor, and holds what it had to convert.
class Argument {
 public:
  Argument() {}  // NOLINT(modernize-use-equals-default): `= default` would zero it all.
  explicit Argument(nb::handle object, bool takes_scalars = true) { set(object, takes_scalars); }
  Argument(const Argument&) = delete;
  Argument& operator=(const Argument&) = delete;

  void set(nb::handle object, bool takes_scalars);
  const TensorOrScalar& get() const { return operand_; }

 private:
  TensorOrScalar operand_ = 0;
  std::optional<Tensor> converted_;
};

enum class As : std::uint8_t { function = 1, method = 2, both = 3 };

/// A view's shortcut for calls without keywords, past nanobind's dispatch.
using Shortcut = Tensor (*)(const Tensor& self, std::span<PyObject* const> args);

/// Makes `function` an attribute of the module, a method of Tensor, or both. There it also takes
/// NumPy's `axis=`, `axes=` and `keepdims=` for `dim=`, `dims=` and `keepdim=`, and returns the
/// very object that was given as `out=`. With a shortcut, it takes its second argument spread out
/// too.
void publish(nb::handle module, const char* name, As as, nb::handle function,
             Shortcut shortcut = nullptr);

/// Adds the method `name_`, which calls the module's function `name` with the tensor as `out=`.
void publish_in_place(nb::handle module, const char* name);

/// As in `def(module, "take", As::both, take, "input"_a, "index"_a, "The docstring.")`.
template <class Function, class... Extra>
void def(nb::handle module, const char* name, As as, Function function, const Extra&... extra) {
  publish(module, name, as, nb::cpp_function(function, nb::name(name), extra...));
}

}  // namespace tilecast::python

#include "casters.h"  // IWYU pragma: export
