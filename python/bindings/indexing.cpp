// Reading and writing at indices, and sorting.
#include <tilecast/indexing.h>

#include "bindings.h"

namespace tilecast::python {
namespace {

using namespace nb::literals;

/// Gives back the very object that was written to, as PyTorch's in-place methods do.
template <class... Args>
auto in_place(Tensor (*write)(const Tensor&, Args...)) {
  return [write](nb::handle self, Args... args) {
    write(held_tensor(self), args...);
    return nb::borrow(self);
  };
}

void bind_scatters(nb::module_& module) {
  def(module, "scatter", As::both, scatter, "input"_a, "dim"_a, "index"_a, "src"_a,
      "A copy with `src`, a tensor or a number, put at `index` along `dim`. The last of repeated "
      "indices wins.");
  def(module, "scatter_", As::method, in_place(scatter_), "input"_a, "dim"_a, "index"_a, "src"_a,
      "`scatter` in place. An index out of range changes nothing.");
  def(module, "scatter_add", As::both, scatter_add, "input"_a, "dim"_a, "index"_a, "src"_a,
      "A copy with `src` added at `index` along `dim`, in the order of the indices.");
  def(module, "scatter_add_", As::method, in_place(scatter_add_), "input"_a, "dim"_a, "index"_a,
      "src"_a, "`scatter_add` in place. An index out of range changes nothing.");
  def(module, "index_add", As::both, index_add, "input"_a, "dim"_a, "index"_a, "source"_a,
      nb::kw_only(), "alpha"_a = 1,
      "A copy with `alpha` times slice i of `source` added to slice `index[i]` along `dim`.");
  def(module, "index_add_", As::method, in_place(index_add_), "input"_a, "dim"_a, "index"_a,
      "source"_a, nb::kw_only(), "alpha"_a = 1,
      "`index_add` in place. An index out of range changes nothing.");
}

nb::object as_pair(const Sorted& sorted) {
  return nb::module_::import_("tilecast._tensor").attr("Extremes")(sorted.values, sorted.indices);
}

void bind_sorting(nb::module_& module) {
  def(
      module, "argsort", As::both,
      [](const Tensor& x, int64_t axis, bool descending, bool) {
        return argsort(x, axis, descending);
      },
      "input"_a, "dim"_a = -1, "descending"_a = false, "stable"_a = true,
      "The positions that sort along `dim`. It is always stable, and NaN is the largest value.");
  def(
      module, "sort", As::both,
      [](const Tensor& x, int64_t axis, bool descending, bool) {
        return as_pair(sort(x, axis, descending));
      },
      "input"_a, "dim"_a = -1, "descending"_a = false, "stable"_a = true,
      "The `values` sorted along `dim` and their `indices`. It is always stable, and NaN is the "
      "largest value.");
  def(
      module, "topk", As::both,
      [](const Tensor& x, int64_t k, int64_t axis, bool largest, bool) {
        return as_pair(topk(x, k, axis, largest));
      },
      "input"_a, "k"_a, "dim"_a = -1, "largest"_a = true, "sorted"_a = true,
      "The `k` largest or smallest `values` along `dim` and their `indices`, always sorted.");
}

}  // namespace

void bind_indexing(nb::module_& module) {
  def(module, "gather", As::both, gather, "input"_a, "dim"_a, "index"_a,
      "The elements at `index` along `dim`, in the shape of `index`.");
  def(module, "index_select", As::both, index_select, "input"_a, "dim"_a, "index"_a,
      "The slices along `dim` that the list `index` names.");
  def(module, "take", As::both, take, "input"_a, "index"_a,
      "The elements with these numbers in row-major order, in the shape of `index`.");
  def(module, "embedding", As::function, embedding, "weight"_a, "indices"_a,
      "The rows of `weight` that `indices` names. `nn.embedding` takes the two the other way "
      "round.");
  bind_scatters(module);
  bind_sorting(module);
}

}  // namespace tilecast::python
