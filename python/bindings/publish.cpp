// The callable that makes one binding both a function and a method, with NumPy's keywords.
#include <Python.h>
#include <structmember.h>

#include <algorithm>
#include <array>
#include <vector>

#include "bindings.h"

namespace tilecast::python {
namespace {

struct Published {
  PyObject base;
  vectorcallfunc call;
  PyObject* function;
  Shortcut shortcut;
  bool in_place;
};

constexpr std::array<std::array<const char*, 2>, 5> kAliases{{{"axis", "dim"},
                                                              {"axes", "dims"},
                                                              {"keepdims", "keepdim"},
                                                              {"axis1", "dim1"},
                                                              {"axis2", "dim2"}}};

// Why an argument of the running call could not be converted. The interpreter lock guards it.
PyObject* conversion_error = nullptr;

bool is_named(nb::handle name, const char* text) {
  return PyUnicode_CompareWithASCIIString(name.ptr(), text) == 0;
}

nb::object call_function(const Published& self, PyObject* const* args, std::size_t given,
                         PyObject* keywords) {
  Py_CLEAR(conversion_error);
  PyObject* result = PyObject_Vectorcall(self.function, args, given, keywords);
  if (result != nullptr) return nb::steal(result);
  if (conversion_error != nullptr && PyErr_ExceptionMatches(PyExc_TypeError) != 0) {
    PyErr_SetObject(PyExceptionInstance_Class(conversion_error), conversion_error);
    Py_CLEAR(conversion_error);
  }
  throw nb::python_error();
}

/// The names in `keywords`, with PyTorch's in the place of NumPy's.
nb::object translated(nb::handle keywords) {
  // Calls from one place pass one tuple, so the last answer usually serves.
  static PyObject* last_given = nullptr;
  static PyObject* last_answer = nullptr;
  if (keywords.ptr() == last_given) return nb::borrow(last_answer);
  nb::list names;
  for (const nb::handle name : keywords) {
    const auto* alias =
        std::ranges::find_if(kAliases, [&](const auto& pair) { return is_named(name, pair[0]); });
    names.append(alias != kAliases.end() ? nb::steal(PyUnicode_InternFromString((*alias)[1]))
                                         : nb::borrow(name));
  }
  nb::object answer = nb::tuple(names);
  Py_XSETREF(last_given, keywords.inc_ref().ptr());
  Py_XSETREF(last_answer, answer.inc_ref().ptr());
  return answer;
}

nb::object call_with_keywords(const Published& self, PyObject* const* args, std::size_t given,
                              nb::handle keywords) {
  const nb::object names = translated(keywords);
  const std::span values(args + given, PyTuple_GET_SIZE(names.ptr()));
  if (self.shortcut != nullptr && given > 2) {
    const nb::object gathered = from_dims(to_dims({args + 1, given - 1}));
    std::vector<PyObject*> all{args[0], gathered.ptr()};
    all.append_range(values);
    return call_function(self, all.data(), 2, names.ptr());
  }
  nb::handle out = Py_None;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (is_named(PyTuple_GET_ITEM(names.ptr(), i), "out")) out = values[i];
  }
  // Anything else would be copied, and the result lost.
  if (!out.is_none() && !is_tensor(out) && !nb::hasattr(out, "__dlpack__")) {
    throw_python_error(PyExc_TypeError, "out must be a tensor or an array");
  }
  const nb::object result = call_function(self, args, given, names.ptr());
  return out.is_none() ? result : nb::borrow(out);
}

nb::object call_in_place(const Published& self, PyObject* const* args, std::size_t given,
                         PyObject* keywords) {
  static PyObject* const out =
      nb::make_tuple(nb::steal(PyUnicode_InternFromString("out"))).release().ptr();
  const nb::object names =
      keywords != nullptr ? nb::handle(keywords) + nb::handle(out) : nb::borrow(out);
  std::vector<PyObject*> all(given + PyTuple_GET_SIZE(names.ptr()), args[0]);
  std::copy_n(args, all.size() - 1, all.begin());
  return call_with_keywords(self, all.data(), given, names);
}

PyObject* call(PyObject* callable, PyObject* const* args, std::size_t flags, PyObject* keywords) {
  const auto& self = *reinterpret_cast<Published*>(callable);
  const std::size_t given = PyVectorcall_NARGS(flags);
  return guarded([&] {
    if (self.in_place && given > 0) return call_in_place(self, args, given, keywords);
    if (keywords != nullptr) return call_with_keywords(self, args, given, keywords);
    if (self.shortcut == nullptr || given < 2) return call_function(self, args, given, nullptr);
    const std::span rest(args + 1, given - 1);
    return wrap(is_tensor(args[0]) ? self.shortcut(held_tensor(args[0]), rest)
                                   : self.shortcut(to_tensor(args[0]), rest));
  });
}

PyObject* bind_to(PyObject* self, PyObject* instance, PyObject* /*type*/) {
  return instance != nullptr ? PyMethod_New(self, instance) : Py_NewRef(self);
}

PyObject* forward(PyObject* self, void* name) {
  return PyObject_GetAttrString(reinterpret_cast<Published*>(self)->function,
                                static_cast<const char*>(name));
}

PyTypeObject* make_type() {
  const auto forwarded = [](const char* name) {
    return PyGetSetDef{name, forward, nullptr, nullptr, const_cast<char*>(name)};
  };
  static std::array<PyGetSetDef, 3> properties{forwarded("__doc__"), forwarded("__name__")};
  static std::array<PyMemberDef, 2> members{
      {{"__vectorcalloffset__", T_PYSSIZET, offsetof(Published, call), READONLY}}};
  std::array<PyType_Slot, 5> slots{{{Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                                    {Py_tp_descr_get, reinterpret_cast<void*>(bind_to)},
                                    {Py_tp_getset, properties.data()},
                                    {Py_tp_members, members.data()}}};
  PyType_Spec spec{"tilecast.function", sizeof(Published), 0,
                   Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR |
                       Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                   slots.data()};
  return reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
}

/// It lives as long as the process, as the type Tensor does.
PyObject* make_published(nb::handle function, Shortcut shortcut, bool in_place) {
  static PyTypeObject* const type = make_type();
  Published* published = PyObject_New(Published, type);
  if (published == nullptr) throw nb::python_error();
  *published = {published->base, call, function.inc_ref().ptr(), shortcut, in_place};
  return &published->base;
}

}  // namespace

void keep_conversion_error() noexcept {
  restore_current_exception();
  const nb::python_error error;
  Py_XSETREF(conversion_error, Py_NewRef(error.value().ptr()));
}

void publish(nb::handle module, const char* name, As as, nb::handle function, Shortcut shortcut) {
  PyObject* published = make_published(function, shortcut, false);
  if (as != As::method) nb::setattr(module, name, published);
  if (as != As::function) nb::setattr(nb::handle(tensor_type), name, published);
}

void publish_in_place(nb::handle module, const char* name) {
  const nb::object plain = module.attr(name);
  nb::setattr(nb::handle(tensor_type), (std::string(name) + "_").c_str(),
              make_published(reinterpret_cast<Published*>(plain.ptr())->function, nullptr, true));
}

}  // namespace tilecast::python
