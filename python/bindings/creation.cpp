// Functions that make a new tensor.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <tilecast/creation.h>

#include <algorithm>
#include <array>

#include "base/check.h"
#include "bindings.h"

namespace tilecast::python {
namespace {

using namespace nb::literals;
using Type = std::optional<DType>;
using Format = std::optional<MemoryFormat>;

/// Binds `name` and `name_like`, which set every element to `value` if there is one.
void def_filled(nb::handle module, const std::string& name, std::optional<Scalar> value,
                const std::string& what) {
  const auto filled = [value](const Tensor& x) { return value ? x.fill_(*value) : x; };
  def(
      module, name.c_str(), As::function,
      [value, filled](const nb::args& shape, Type dtype, Device device, Format format) {
        const Dims sizes = to_dims({PySequence_Fast_ITEMS(shape.ptr()), shape.size()});
        const DType type = dtype.value_or(DType::float32);
        if (format) return filled(empty_like(empty({}, type, device).expand(sizes), type, format));
        return value && device == Device::cpu ? full(sizes, *value, type)
                                              : filled(empty(sizes, type, device));
      },
      "size"_a, "dtype"_a = nb::none(), "device"_a = "cpu", "memory_format"_a = nb::none(),
      ("A tensor of " + what + ", float32 unless a dtype is given.").c_str());
  def(
      module, (name + "_like").c_str(), As::function,
      [filled](const Tensor& x, Type dtype, Format format) {
        return filled(empty_like(x, dtype, format));
      },
      "input"_a, nb::kw_only(), "dtype"_a = nb::none(), "memory_format"_a = nb::none(),
      ("A tensor of " + what + ", with the shape, dtype and axis order of `input`.").c_str());
}

void def_join(nb::handle module, const char* name,
              Tensor (*join)(const std::vector<Tensor>&, int64_t, const Tensor&), const char* doc) {
  def(
      module, name, As::function,
      [join](nb::handle tensors, int64_t axis, const Tensor& out) {
        std::vector<Tensor> pieces;
        pieces.reserve(nb::len_hint(tensors));
        for (const nb::handle piece : tensors) pieces.push_back(to_tensor(piece));
        return join(pieces, axis, out);
      },
      "tensors"_a, "dim"_a = 0, nb::kw_only(), "out"_a = nb::none(), doc);
}

Tensor pad_in_mode(const Tensor& x, const std::vector<int64_t>& amounts, std::string_view mode,
                   std::optional<Scalar> value) {
  constexpr std::array<std::string_view, 4> kModes{"constant", "reflect", "replicate", "circular"};
  const auto* found = std::ranges::find(kModes, mode);
  check(found != kModes.end(),
        "mode is \"{}\", but must be constant, reflect, replicate or circular", mode);
  return pad(x, amounts, static_cast<PadMode>(found - kModes.begin()), value.value_or(0));
}

}  // namespace

void bind_creation(nb::module_& module) {
  def_filled(module, "empty", {}, "unset elements");
  def_filled(module, "zeros", 0, "zeros");
  def_filled(module, "ones", 1, "ones");
  def(
      module, "full", As::function,
      [](const Dims& shape, Scalar value, Type dtype, Device device) {
        if (device == Device::cpu) return full(shape, value, dtype);
        return full({}, value, dtype).to(device).expand(shape).clone(MemoryFormat::contiguous);
      },
      "size"_a, "fill_value"_a, nb::kw_only(), "dtype"_a = nb::none(), "device"_a = "cpu",
      "A tensor with one value everywhere.");
  def(
      module, "full_like", As::function,
      [](const Tensor& x, Scalar value, Type dtype, Format format) -> Tensor {
        return empty_like(x, dtype, format).fill_(value);
      },
      "input"_a, "fill_value"_a, nb::kw_only(), "dtype"_a = nb::none(),
      "memory_format"_a = nb::none(),
      "A tensor with one value everywhere, and the shape, dtype and axis order of `input`.");
  def(
      module, "arange", As::function,
      [](Scalar start, std::optional<Scalar> end, Scalar step, Type dtype) {
        return end ? arange(start, *end, step, dtype) : arange(0, start, step, dtype);
      },
      "start"_a, "end"_a = nb::none(), "step"_a = 1, nb::kw_only(), "dtype"_a = nb::none(),
      "The numbers from `start` up to, but without, `end`; or from 0 up to `start`.");
  def(
      module, "linspace", As::function,
      [](double start, double end, int64_t steps, Type dtype) {
        return linspace(start, end, steps, dtype.value_or(DType::float32));
      },
      "start"_a, "end"_a, "steps"_a, nb::kw_only(), "dtype"_a = nb::none(),
      "`steps` evenly spaced numbers, the first `start` and the last `end`.");
  def(
      module, "eye", As::function,
      [](int64_t rows, std::optional<int64_t> columns, Type dtype) {
        return eye(rows, columns.value_or(rows), dtype.value_or(DType::float32));
      },
      "n"_a, "m"_a = nb::none(), nb::kw_only(), "dtype"_a = nb::none(),
      "A matrix with ones on its diagonal, and zeros elsewhere.");
  def_join(module, "cat", cat, "Joins tensors along an axis that they have.");
  def_join(module, "stack", stack, "Joins tensors of one shape along a new axis.");
  def(module, "pad", As::function, pad_in_mode, "input"_a, "pad"_a, "mode"_a = "constant",
      "value"_a = nb::none(),
      "Pads before and after the last axis, then the one before it, and so on; a negative amount "
      "crops.\n\nThe mode is \"constant\", \"reflect\", \"replicate\" or \"circular\".");
}

}  // namespace tilecast::python
