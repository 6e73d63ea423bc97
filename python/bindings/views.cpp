// Views, reshapes and subscripts.
#include "tensor/views.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>
#include <tilecast/subscript.h>

#include <array>
#include <list>

#include "base/check.h"
#include "bindings.h"
#include "layout/axes.h"

namespace tilecast::python {
namespace {

using namespace nb::literals;
using Objects = std::span<PyObject* const>;

/// The entries of `x[key]`.
class Subscript {
 public:
  explicit Subscript(PyObject* key) {
    const bool several = PyTuple_Check(key);
    size_ = several ? PyTuple_GET_SIZE(key) : 1;
    if (size_ > entries_.size()) fail(ErrorKind::index, "the subscript has too many entries");
    for (std::size_t i = 0; i < size_; ++i) {
      read(several ? PyTuple_GET_ITEM(key, i) : key, entries_[i]);
    }
  }

  std::span<const Index> entries() const { return {entries_.data(), size_}; }

 private:
  /// An integer of Python's or NumPy's. Bools and arrays are indices of their own kind.
  static bool is_integer(PyObject* object) {
    return PyLong_CheckExact(object) ||
           (PyIndex_Check(object) && !PyBool_Check(object) && !PySequence_Check(object) &&
            !is_tensor(object) && !nb::hasattr(object, "__dlpack__"));
  }

  void read(PyObject* object, Index& entry) {
    if (PySlice_Check(object)) {
      entry.kind = Index::Kind::slice;
      if (PySlice_Unpack(object, &entry.start, &entry.stop, &entry.step) < 0) {
        throw nb::python_error();
      }
    } else if (object == Py_None || object == Py_Ellipsis) {
      entry.kind = object == Py_None ? Index::Kind::new_axis : Index::Kind::ellipsis;
    } else if (is_integer(object)) {
      entry.kind = Index::Kind::integer;
      entry.start = PyNumber_AsSsize_t(object, PyExc_IndexError);
      if (entry.start == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
    } else {
      if (PyUnicode_Check(object)) fail(ErrorKind::index, "a string is no index");
      const Tensor indices = to_tensor(object);
      const bool untyped = indices.numel() == 0 && (PyList_Check(object) || PyTuple_Check(object));
      entry.kind = Index::Kind::tensor;
      entry.tensor = &tensors_.emplace_back(untyped ? indices.to(DType::int64) : indices);
    }
  }

  std::array<Index, 2 * kMaxRank + 1> entries_;
  std::size_t size_;
  std::list<Tensor> tensors_;
};

PyObject* get_item(PyObject* self, PyObject* key) {
  return guarded([&] { return wrap(index(held_tensor(self), Subscript(key).entries())); });
}

int set_item(PyObject* self, PyObject* key, PyObject* value) {
  const nb::object done = nb::steal(guarded([&] {
    if (value == nullptr) throw_python_error(PyExc_TypeError, "elements cannot be deleted");
    const Tensor& x = held_tensor(self);
    // A list takes the destination's dtype at once, and so loses no precision on the way.
    const bool is_list = PyList_Check(value) || PyTuple_Check(value);
    const nb::object source =
        is_list ? helper("from_numbers")(nb::handle(value), x.dtype()) : nb::borrow(value);
    index_put(x, Subscript(key).entries(), Argument(source).get());
    return nb::none();
  }));
  return done ? 0 : -1;
}

/// Binds a function of a tensor and a list of numbers, which may also be given one by one.
template <Tensor (Tensor::*kMethod)(const Dims&) const>
void def_spread(nb::handle module, const char* name, As as, const char* list, const char* doc) {
  using Function = Tensor (*)(const Tensor&, const Dims&);
  const Function function = [](const Tensor& x, const Dims& dims) { return (x.*kMethod)(dims); };
  publish(module, name, as,
          nb::cpp_function(function, nb::name(name), "input"_a, nb::arg(list), doc),
          [](const Tensor& x, Objects args) { return (x.*kMethod)(to_dims(args)); });
}

Tensor reshape_with_options(nb::handle input, const Dims& shape, bool align, bool reuse_memory) {
  if (!reuse_memory || !is_tensor(input)) return reshape(to_tensor(input), shape, {align});
  // A shape that is refused must leave the input as it is.
  const Dims target = complete_shape(held_tensor(input).shape(), shape);
  return reshape(std::exchange(held_tensor(input), {}), target, {align, true});
}

void expect_arguments(Objects args, std::size_t wanted) {
  if (args.size() == wanted) return;
  throw_python_error(
      PyExc_TypeError,
      fmt::format("expected {} integers after the tensor, but got {}", wanted, args.size()));
}

nb::tuple as_tuple(const std::vector<Tensor>& pieces) { return nb::tuple(nb::cast(pieces)); }

void bind_rearrangements(nb::module_& module) {
  def_spread<&Tensor::view>(
      module, "view", As::both, "shape",
      "The same elements under another shape. Raises where that needs a copy.");
  def_spread<&Tensor::permute>(module, "permute", As::both, "dims",
                               "A view with the axes in this order.");
  def_spread<&Tensor::expand>(module, "expand", As::both, "size",
                              "A view that repeats axes of size 1. A size of -1 keeps the axis.");
  def_spread<&Tensor::expand>(module, "broadcast_to", As::both, "shape", "The same as `expand`.");
  publish(
      module, "flip", As::both,
      nb::cpp_function(
          [](const Tensor& x, const std::optional<Dims>& axes, const std::optional<Dims>& alias) {
            return x.flip(axes.value_or(alias.value_or(iota(x.dim()))));
          },
          nb::name("flip"), "input"_a, "dims"_a = nb::none(), nb::kw_only(), "dim"_a = nb::none(),
          "A deferred copy with these axes reversed, or with all."),
      [](const Tensor& x, Objects args) { return x.flip(to_dims(args)); });
  publish(module, "reshape", As::both,
          nb::cpp_function(
              reshape_with_options, nb::name("reshape"), "input"_a, "shape"_a, nb::kw_only(),
              "align"_a = false, "reuse_memory"_a = false,
              "The same elements under another shape: a view if possible, else a deferred copy.\n\n"
              "`align` pads the storage so that the base and each row start on 64 bytes.\n"
              "`reuse_memory` gives the input up, so that a needed copy can be made in place."),
          [](const Tensor& x, Objects args) { return x.reshape(to_dims(args)); });
  def(
      module, "flatten", As::both,
      [](const Tensor& x, int64_t first, int64_t last) { return x.flatten(first, last); },
      "input"_a, "start_dim"_a = 0, "end_dim"_a = -1,
      "Joins a run of axes into one, as `reshape` would.");
  publish(module, "transpose", As::both,
          nb::cpp_function([](const Tensor& x, int64_t a, int64_t b) { return x.transpose(a, b); },
                           nb::name("transpose"), "input"_a, "dim0"_a, "dim1"_a,
                           "A view with two axes swapped."),
          [](const Tensor& x, Objects args) {
            expect_arguments(args, 2);
            return x.transpose(to_integer(args[0]), to_integer(args[1]));
          });
  publish(module, "squeeze", As::both,
          nb::cpp_function(
              [](const Tensor& x, const std::optional<Dims>& axes) {
                return axes ? x.squeeze(*axes) : x.squeeze();
              },
              nb::name("squeeze"), "input"_a, "dim"_a = nb::none(),
              "A view without the axes of size 1, or without those among `dim`."),
          [](const Tensor& x, Objects args) {
            return args[0] == Py_None ? x.squeeze() : x.squeeze(to_dims(args));
          });
  publish(module, "unsqueeze", As::both,
          nb::cpp_function([](const Tensor& x, int64_t axis) { return x.unsqueeze(axis); },
                           nb::name("unsqueeze"), "input"_a, "dim"_a,
                           "A view with a new axis of size 1."),
          [](const Tensor& x, Objects args) {
            expect_arguments(args, 1);
            return x.unsqueeze(to_integer(args[0]));
          });
}

void bind_parts(nb::module_& module) {
  using Triple = Tensor (*)(const Tensor&, int64_t, int64_t, int64_t);
  def<Triple>(
      module, "narrow", As::both, [](const Tensor& x, auto... args) { return x.narrow(args...); },
      "input"_a, "dim"_a, "start"_a, "length"_a, "A view of `length` positions of an axis.");
  def<Triple>(
      module, "unfold", As::both, [](const Tensor& x, auto... args) { return x.unfold(args...); },
      "input"_a, "dim"_a, "size"_a, "step"_a,
      "A view of the windows along an axis, on a new last axis.");
  def<Triple>(
      module, "diagonal", As::both,
      [](const Tensor& x, auto... args) { return x.diagonal(args...); }, "input"_a, "offset"_a = 0,
      "dim1"_a = 0, "dim2"_a = 1, "A view of a diagonal of two axes, on a new last axis.");
  def(
      module, "select", As::both,
      [](const Tensor& x, int64_t axis, int64_t at) { return x.select(axis, at); }, "input"_a,
      "dim"_a, "index"_a, "A view of one position of an axis, without that axis.");
  def(
      module, "chunk", As::both,
      [](const Tensor& x, int64_t chunks, int64_t axis) { return as_tuple(x.chunk(chunks, axis)); },
      "input"_a, "chunks"_a, "dim"_a = 0,
      "At most `chunks` views, equal in size but for the last.");
  def(
      module, "split", As::both,
      [](const Tensor& x, nb::handle sizes, int64_t axis) {
        if (!PySequence_Check(sizes.ptr())) return as_tuple(x.split(to_integer(sizes), axis));
        std::vector<int64_t> listed;
        for (const nb::handle size : sizes) listed.push_back(to_integer(size));
        return as_tuple(x.split(listed, axis));
      },
      "input"_a, "split_size_or_sections"_a, "dim"_a = 0,
      "Views of this size along an axis, or of each of these sizes.");
  def(
      module, "as_strided", As::both,
      [](const Tensor& x, const Dims& shape, const Dims& strides, std::optional<int64_t> offset) {
        return x.as_strided(shape, strides, offset);
      },
      "input"_a, "size"_a, "stride"_a, "storage_offset"_a = nb::none(),
      "Any view of the storage, counted in elements. Raises if it would reach outside.");
  def(module, "nonzero", As::both, nonzero, "input"_a,
      "The positions of the elements that are not zero, one to a row.");
}

}  // namespace

void add_subscript_slots(std::vector<PyType_Slot>& slots) {
  slots.push_back({Py_mp_subscript, reinterpret_cast<void*>(get_item)});
  slots.push_back({Py_mp_ass_subscript, reinterpret_cast<void*>(set_item)});
}

void bind_views(nb::module_& module) {
  bind_rearrangements(module);
  bind_parts(module);
}

}  // namespace tilecast::python
