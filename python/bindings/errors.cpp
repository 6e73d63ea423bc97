// tilecast's errors as Python's exceptions, and those of Python's signal handlers as tilecast's.
#include <pthread.h>
#include <tilecast/error.h>

#include "base/watch.h"
#include "bindings.h"

namespace tilecast::python {
namespace {

// The thread that forks is the child's main one.
unsigned long main_thread = 0;
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): the handler runs later.
[[maybe_unused]] const int main_thread_keeper =
    pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });

/// What a handler raised. The work that it stops fails next, and this takes the place of its error.
thread_local nb::python_error* interruption = nullptr;

bool handle_signals() {
  const nb::gil_scoped_acquire interpreter;
  if (PyErr_CheckSignals() == 0) return false;
  delete std::exchange(interruption, new nb::python_error());
  return true;
}

PyObject* python_type(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::index: return PyExc_IndexError;
    case ErrorKind::unsupported: return PyExc_NotImplementedError;
    case ErrorKind::io: return PyExc_OSError;
    case ErrorKind::memory: return PyExc_MemoryError;
    case ErrorKind::timeout: return PyExc_TimeoutError;
    case ErrorKind::cancelled:
      return nb::object(nb::module_::import_("concurrent.futures").attr("CancelledError")).ptr();
    case ErrorKind::value: break;
  }
  return PyExc_ValueError;
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    if (const std::unique_ptr<nb::python_error> raised{std::exchange(interruption, nullptr)}) {
      return raised->restore();
    }
    const nb::object message = from_text(error.what());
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

nb::object from_text(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), text.size(), "backslashreplace"));
}

void bind_errors() {
  nb::register_exception_translator(translate);
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  Watch::hooks = {[] { return PyThread_get_thread_ident() == main_thread; }, handle_signals};
}

}  // namespace tilecast::python
