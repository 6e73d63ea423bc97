// tilecast's errors as Python's built-in exceptions.
#include <tilecast/error.h>

#include <cstring>

#include "bindings.h"

namespace tilecast::python {
namespace {

PyObject* python_type(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::index: return PyExc_IndexError;
    case ErrorKind::unsupported: return PyExc_NotImplementedError;
    case ErrorKind::io: return PyExc_OSError;
    case ErrorKind::memory: return PyExc_MemoryError;
    case ErrorKind::value: break;
  }
  return PyExc_ValueError;
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // A message may quote a damaged file.
    const nb::object message = nb::steal(PyUnicode_DecodeUTF8(
        error.what(), static_cast<Py_ssize_t>(std::strlen(error.what())), "backslashreplace"));
    // With an errno value, OSError becomes FileNotFoundError and the like.
    const nb::tuple args = error.kind() == ErrorKind::io
                               ? nb::make_tuple(error.system_code(), message)
                               : nb::make_tuple(message);
    PyErr_SetObject(python_type(error.kind()), args.ptr());
  }
}

}  // namespace

void restore_current_exception() noexcept {
  try {
    translate(std::current_exception(), nullptr);
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

void throw_python_error(PyObject* type, const std::string& message) {
  PyErr_SetString(type, message.c_str());
  throw nb::python_error();
}

void bind_errors() { nb::register_exception_translator(translate); }

}  // namespace tilecast::python
