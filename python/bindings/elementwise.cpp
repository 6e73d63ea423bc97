// Elementwise functions, their in-place methods, and the operators of Tensor.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <tilecast/elementwise.h>
#include <tilecast/reductions.h>

#include <array>
#include <string>

#include "base/check.h"
#include "bindings.h"

namespace tilecast::python {
namespace {

using namespace nb::literals;
using Arg = TensorOrScalar;
using Unary = Tensor (*)(const Tensor&, const Tensor&);
using Binary = Tensor (*)(Arg, Arg, const Tensor&);

const Tensor kNoOut;

template <class Function>
struct Entry {
  const char* name;
  Function function;
  const char* doc;
};

constexpr auto kUnary = std::to_array<Entry<Unary>>({
    {"neg", neg, "-x."},
    {"abs", abs, "The magnitude."},
    {"sign", sign, "-1, 0 or 1; NaN stays."},
    {"square", square, "x * x."},
    {"relu", relu, "max(x, 0)."},
    {"floor", floor, "Rounds down."},
    {"ceil", ceil, "Rounds up."},
    {"trunc", trunc, "Rounds towards zero."},
    {"round", round, "Rounds to the nearest whole number, and halves to the even one."},
    {"reciprocal", reciprocal, "1 / x."},
    {"sqrt", sqrt, "The square root."},
    {"rsqrt", rsqrt, "1 / sqrt(x)."},
    {"exp", exp, "e to the power of x."},
    {"log", log, "The natural logarithm."},
    {"log1p", log1p, "log(1 + x), accurate near 0."},
    {"sin", sin, "The sine."},
    {"cos", cos, "The cosine."},
    {"tanh", tanh, "The hyperbolic tangent."},
    {"erf", erf, "The error function."},
    {"sigmoid", sigmoid, "1 / (1 + exp(-x))."},
    {"bitwise_not", bitwise_not, "~x."},
    {"logical_not", logical_not, "Whether x is zero."},
    {"isnan", isnan, "Whether x is NaN."},
    {"isinf", isinf, "Whether x is infinite."},
    {"isfinite", isfinite, "Whether x is neither infinite nor NaN."},
});

constexpr auto kBinary = std::to_array<Entry<Binary>>({
    {"mul", mul, "input * other."},
    {"floor_divide", floor_divide, "input // other."},
    {"remainder", remainder, "input % other, with the sign of `other`."},
    {"fmod", fmod, "The remainder with the sign of `input`."},
    {"pow", pow, "input ** other."},
    {"minimum", minimum, "The smaller of the two; NaN propagates."},
    {"maximum", maximum, "The larger of the two; NaN propagates."},
    {"eq", eq, "input == other."},
    {"ne", ne, "input != other."},
    {"lt", lt, "input < other."},
    {"le", le, "input <= other."},
    {"gt", gt, "input > other."},
    {"ge", ge, "input >= other."},
    {"bitwise_and", bitwise_and, "input & other."},
    {"bitwise_or", bitwise_or, "input | other."},
    {"bitwise_xor", bitwise_xor, "input ^ other."},
    {"logical_and", logical_and, "Whether neither is zero."},
    {"logical_or", logical_or, "Whether either is not zero."},
    {"logical_xor", logical_xor, "Whether exactly one is zero."},
});

/// Whether an operator should take `object`, rather than leave it to the object's own type.
bool is_operand(PyObject* object) {
  return is_tensor(object) || PyFloat_Check(object) || PyLong_Check(object) ||
         PyList_Check(object) || PyTuple_Check(object) || nb::hasattr(object, "__array__") ||
         nb::hasattr(object, "__dlpack__");
}

PyObject* operate(Binary function, PyObject* a, PyObject* b, bool in_place) {
  return guarded([&] {
    if (!is_operand(a) || !is_operand(b)) return nb::borrow(Py_NotImplemented);
    Tensor result =
        function(Argument(a).get(), Argument(b).get(), in_place ? held_tensor(a) : kNoOut);
    return in_place ? nb::borrow(a) : wrap(std::move(result));
  });
}

template <Binary kFunction, bool kInPlace>
PyObject* binary_slot(PyObject* a, PyObject* b) {
  return operate(kFunction, a, b, kInPlace);
}

template <bool kInPlace>
PyObject* power_slot(PyObject* a, PyObject* b, PyObject* modulus) {
  return modulus == Py_None ? operate(pow, a, b, kInPlace) : Py_NewRef(Py_NotImplemented);
}

template <Unary kFunction>
PyObject* unary_slot(PyObject* x) {
  return guarded([&] { return wrap(kFunction(held_tensor(x), kNoOut)); });
}

PyObject* compare(PyObject* a, PyObject* b, int relation) {
  constexpr std::array<Binary, 6> kFromLessToGreaterOrEqual{lt, le, eq, ne, gt, ge};
  return operate(kFromLessToGreaterOrEqual[relation], a, b, false);
}

Tensor multiply_matrices(Arg a, Arg b, const Tensor& out) {
  check(a.tensor() != nullptr && b.tensor() != nullptr, "a number is no matrix");
  return matmul(*a.tensor(), *b.tensor(), out);
}

template <Binary kFunction>
void add_slots(std::vector<PyType_Slot>& slots, int plain, int in_place) {
  slots.push_back({plain, reinterpret_cast<void*>(binary_slot<kFunction, false>)});
  slots.push_back({in_place, reinterpret_cast<void*>(binary_slot<kFunction, true>)});
}

/// Binds a function whose last parameter is `out`, and its in-place method.
template <class Function, class... Extra>
void def_with_out(nb::handle module, const char* name, const char* doc, Function function,
                  const Extra&... extra) {
  def(module, name, As::both, function, extra..., "out"_a = nb::none(), doc);
  publish_in_place(module, name);
}

template <Binary kPlain, Tensor (*kScaled)(Arg, Arg, Scalar, const Tensor&)>
Tensor with_alpha(Arg a, Arg b, std::optional<Scalar> alpha, const Tensor& out) {
  return alpha && alpha->as<double>() != 1 ? kScaled(a, b, *alpha, out) : kPlain(a, b, out);
}

Tensor divide(Arg a, Arg b, std::optional<std::string_view> rounding, const Tensor& out) {
  if (!rounding) return div(a, b, out);
  check(rounding == "floor" || rounding == "trunc",
        R"(rounding_mode is "{}", but must be None, "floor" or "trunc")", *rounding);
  return rounding == "floor" ? floor_divide(a, b, out) : trunc_divide(a, b, out);
}

Tensor clamp_between(const Tensor& x, nb::handle low, nb::handle high, const Tensor& out) {
  std::array<Argument, 2> bounds;
  const auto bound = [](Argument& argument, nb::handle object) -> std::optional<Arg> {
    if (object.is_none()) return std::nullopt;
    argument.set(object, true);
    return argument.get();
  };
  return clamp(x, bound(bounds[0], low), bound(bounds[1], high), out);
}

}  // namespace

void add_arithmetic_slots(std::vector<PyType_Slot>& slots) {
  add_slots<add>(slots, Py_nb_add, Py_nb_inplace_add);
  add_slots<sub>(slots, Py_nb_subtract, Py_nb_inplace_subtract);
  add_slots<mul>(slots, Py_nb_multiply, Py_nb_inplace_multiply);
  add_slots<div>(slots, Py_nb_true_divide, Py_nb_inplace_true_divide);
  add_slots<floor_divide>(slots, Py_nb_floor_divide, Py_nb_inplace_floor_divide);
  add_slots<remainder>(slots, Py_nb_remainder, Py_nb_inplace_remainder);
  add_slots<bitwise_and>(slots, Py_nb_and, Py_nb_inplace_and);
  add_slots<bitwise_or>(slots, Py_nb_or, Py_nb_inplace_or);
  add_slots<bitwise_xor>(slots, Py_nb_xor, Py_nb_inplace_xor);
  slots.insert(slots.end(), {{Py_nb_matrix_multiply,
                              reinterpret_cast<void*>(binary_slot<multiply_matrices, false>)},
                             {Py_nb_power, reinterpret_cast<void*>(power_slot<false>)},
                             {Py_nb_inplace_power, reinterpret_cast<void*>(power_slot<true>)},
                             {Py_nb_negative, reinterpret_cast<void*>(unary_slot<neg>)},
                             {Py_nb_absolute, reinterpret_cast<void*>(unary_slot<abs>)},
                             {Py_nb_invert, reinterpret_cast<void*>(unary_slot<bitwise_not>)},
                             {Py_tp_richcompare, reinterpret_cast<void*>(compare)},
                             {Py_tp_hash, reinterpret_cast<void*>(PyBaseObject_Type.tp_hash)}});
}

void bind_elementwise(nb::module_& module) {
  for (const auto& [name, function, doc] : kUnary) {
    def_with_out(module, name, doc, function, "input"_a, nb::kw_only());
  }
  for (const auto& [name, function, doc] : kBinary) {
    def_with_out(module, name, doc, function, "input"_a, "other"_a, nb::kw_only());
  }
  def_with_out(module, "add", "input + alpha * other.", with_alpha<add, add_scaled>, "input"_a,
               "other"_a, nb::kw_only(), "alpha"_a = nb::none());
  def_with_out(module, "sub", "input - alpha * other.", with_alpha<sub, sub_scaled>, "input"_a,
               "other"_a, nb::kw_only(), "alpha"_a = nb::none());
  def_with_out(module, "div", R"(input / other, or rounded by "floor" or "trunc".)", divide,
               "input"_a, "other"_a, nb::kw_only(), "rounding_mode"_a = nb::none());
  def_with_out(module, "clamp", "Brings each element within the bounds.", clamp_between, "input"_a,
               "min"_a = nb::none(), "max"_a = nb::none(), nb::kw_only());
  def_with_out(module, "masked_fill", "`value` where the bool `mask` is true, and else `input`.",
               masked_fill, "input"_a, "mask"_a, "value"_a, nb::kw_only());
  def(module, "where", As::function, where, "condition"_a, "input"_a, "other"_a, nb::kw_only(),
      "out"_a = nb::none(), "`input` where the bool `condition` is true, and else `other`.");
  def(module, "promote_types", As::function, promote_types, "type1"_a, "type2"_a,
      "The smallest dtype that suits both.");
  def(
      module, "result_type", As::function, [](Arg a, Arg b) { return result_type({a, b}); },
      "tensor1"_a, "tensor2"_a, "The dtype in which two tensors or numbers meet.");
}

}  // namespace tilecast::python
