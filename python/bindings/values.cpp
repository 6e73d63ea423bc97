// Numbers, shapes and dtypes to and from Python.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <array>

#include "base/check.h"
#include "bindings.h"

namespace tilecast::python {
namespace {

nb::object checked(PyObject* made) {
  if (made == nullptr) throw nb::python_error();
  return nb::steal(made);
}

// Python's object for each dtype, once it was asked for. They are never released.
std::array<PyObject*, kDTypes.size()> dtype_objects{};

}  // namespace

nb::object helper(const char* name) { return nb::module_::import_("tilecast._numpy").attr(name); }

nb::object from_dtype(DType dtype) {
  PyObject*& object = dtype_objects[static_cast<std::size_t>(dtype)];
  if (object == nullptr) object = helper("dtype_named")(info(dtype).name).release().ptr();
  return nb::borrow(object);
}

nb::object numpy_dtype(DType dtype) {
  nb::object object = from_dtype(dtype);
  check_supported(!nb::isinstance<nb::str>(object), "NumPy has no {} until ml_dtypes is installed",
                  dtype);
  return object;
}

DType to_dtype(nb::handle object) {
  // Every spelling that was met so far. There are only so many valid ones.
  static PyObject* const known = PyDict_New();
  if (PyObject* number = PyDict_GetItem(known, object.ptr())) {
    return static_cast<DType>(PyLong_AsLong(number));
  }
  const auto name = nb::cast<std::string>(helper("name_of_dtype")(object));
  for (const DTypeInfo& type : kDTypes) {
    if (type.name != name) continue;
    nb::borrow<nb::dict>(known)[object] = static_cast<int>(type.dtype);
    return type.dtype;
  }
  throw_python_error(PyExc_TypeError, name + " is not a dtype of tilecast");
}

std::optional<Scalar> to_scalar(nb::handle object) {
  PyObject* const number = object.ptr();
  if (PyFloat_CheckExact(number)) return PyFloat_AS_DOUBLE(number);
  if (PyBool_Check(number)) return number == Py_True;
  if (!PyLong_Check(number)) return std::nullopt;
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(number, &overflow);
  if (overflow == 0) return value;
  const std::uint64_t large = PyLong_AsUnsignedLongLong(number);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return large;
}

nb::object from_scalar(Scalar value) {
  switch (value.dtype()) {
    case DType::boolean: return nb::bool_(value.as<bool>());
    case DType::float64: return nb::float_(value.as<double>());
    case DType::uint64: return nb::int_(value.as<std::uint64_t>());
    default: return nb::int_(value.as<int64_t>());
  }
}

int64_t to_integer(nb::handle object) {
  const int64_t value = PyLong_AsLong(object.ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

Dims to_dims(std::span<PyObject* const> objects) {
  nb::object items;
  if (objects.size() == 1 && !PyLong_Check(objects[0]) &&
      (PyTuple_Check(objects[0]) || nb::len_hint(objects[0]) > 0 || !PyIndex_Check(objects[0]))) {
    items = checked(PySequence_Tuple(objects[0]));
    objects = {PySequence_Fast_ITEMS(items.ptr()),
               static_cast<std::size_t>(PyTuple_GET_SIZE(items.ptr()))};
  }
  Dims dims;
  for (PyObject* object : objects) dims.push_back(to_integer(object));
  return dims;
}

nb::tuple from_dims(const Dims& dims) {
  nb::object tuple = checked(PyTuple_New(dims.size()));
  for (int i = 0; i < dims.size(); ++i) {
    PyTuple_SET_ITEM(tuple.ptr(), i, checked(PyLong_FromLong(dims[i])).release().ptr());
  }
  return nb::steal<nb::tuple>(tuple.release());
}

void Argument::set(nb::handle object, bool takes_scalars) {
  if (is_tensor(object)) {
    operand_ = held_tensor(object);
  } else if (const std::optional<Scalar> number =
                 takes_scalars ? to_scalar(object) : std::nullopt) {
    operand_ = *number;
  } else {
    operand_ = converted_.emplace(to_tensor(object));
  }
}

}  // namespace tilecast::python
