// Reductions and the matrix product.
#include <nanobind/stl/optional.h>
#include <tilecast/reductions.h>

#include "bindings.h"

namespace tilecast::python {
namespace {

using namespace nb::literals;
using Axes = const std::optional<Dims>&;

void def_reduction(nb::handle module, const char* name,
                   Tensor (*reduce)(const Tensor&, const Dims&, const ReduceOptions&),
                   const char* doc) {
  def(
      module, name, As::both,
      [reduce](const Tensor& x, Axes axes, bool keepdim, std::optional<DType> dtype,
               const Tensor& out) {
        return reduce(x, axes.value_or(Dims{}), {keepdim, dtype, out});
      },
      "input"_a, "dim"_a = nb::none(), "keepdim"_a = false, nb::kw_only(), "dtype"_a = nb::none(),
      "out"_a = nb::none(), doc);
}

void def_dispersion(nb::handle module, const char* name,
                    Tensor (*spread)(const Tensor&, const Dims&, double, const ReduceOptions&),
                    const char* doc) {
  def(
      module, name, As::both,
      [spread](const Tensor& x, Axes axes, double correction, bool keepdim, const Tensor& out) {
        return spread(x, axes.value_or(Dims{}), correction, {keepdim, {}, out});
      },
      "input"_a, "dim"_a = nb::none(), nb::kw_only(), "correction"_a = 1, "keepdim"_a = false,
      "out"_a = nb::none(), doc);
}

}  // namespace

void bind_reductions(nb::module_& module) {
  def_reduction(module, "sum", sum, "The sum over these axes, or over all. Integers give int64.");
  def_reduction(module, "prod", prod, "The product over these axes, or over all.");
  def_reduction(module, "mean", mean, "The mean of floats over these axes, or over all.");
  def_reduction(module, "amax", amax, "The largest element over these axes, or over all.");
  def_reduction(module, "amin", amin, "The smallest element over these axes, or over all.");
  def_reduction(module, "any", any, "Whether any element is not zero, over these axes or all.");
  def_reduction(module, "all", all, "Whether no element is zero, over these axes or all.");
  def_dispersion(module, "var", var, "The variance, with `correction` taken off the sample count.");
  def_dispersion(module, "std", stddev, "The square root of `var`.");
  def(module, "argmax", As::both, argmax, "input"_a, "dim"_a = nb::none(), "keepdim"_a = false,
      "The first position of the largest element along an axis, or in row-major order.");
  def(module, "argmin", As::both, argmin, "input"_a, "dim"_a = nb::none(), "keepdim"_a = false,
      "The first position of the smallest element along an axis, or in row-major order.");
  def(module, "cumsum", As::both, cumsum, "input"_a, "dim"_a, nb::kw_only(), "dtype"_a = nb::none(),
      "out"_a = nb::none(), "The running sums along an axis. Integers give int64.");
  def(module, "matmul", As::both, matmul, "input"_a, "other"_a, nb::kw_only(), "out"_a = nb::none(),
      "The matrix product, with batch axes that broadcast.");
}

}  // namespace tilecast::python
