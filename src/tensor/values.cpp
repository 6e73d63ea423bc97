// Small tensors as lists of numbers, for shapes, axes and constants.
#include "tensor/values.h"

#include <algorithm>

#include "base/visit_dtype.h"
#include "kernels/scalar_functions.h"
#include "layout/axes.h"
#include "tensor/storage.h"
#include "tensor/transfer.h"

namespace tilecast {
namespace {

template <class Number>
std::vector<Number> read(const Tensor& given) {
  const Tensor tensor = mirrored(given, Device::cpu);
  const MergedAxes axes(std::span(&tensor.layout(), 1), iota(tensor.dim()));
  std::vector<Number> values(tensor.numel());
  visit_dtype(tensor.dtype(), [&]<class T>() {
    const auto* data = static_cast<const T*>(tensor.data_ptr());
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      int64_t offset = 0;
      axes.locate(i, &offset);
      values[i] = scalar::convert<Number>(scalar::convert<Compute<T>>(data[offset]));
    }
  });
  return values;
}

template <class Number>
Tensor write(std::span<const Number> values, const Dims& shape, DType dtype) {
  Tensor tensor = empty(dense_layout_of(values.size(), shape).shape, dtype);
  visit_dtype(dtype, [&]<class T>() {
    auto* data = reinterpret_cast<T*>(address_in_storage(tensor));
    for (const Number value : values) *data++ = static_cast<T>(scalar::convert<Compute<T>>(value));
  });
  return tensor;
}

}  // namespace

std::vector<int64_t> to_integers(const Tensor& tensor) { return read<int64_t>(tensor); }
std::vector<double> to_doubles(const Tensor& tensor) { return read<double>(tensor); }

Tensor from_integers(std::span<const int64_t> values, const Dims& shape, DType dtype) {
  return write(values, shape, dtype);
}

bool fits(Scalar value, DType dtype) {
  if (!is_integer(dtype)) return true;
  const bool is_signed = info(dtype).kind == 'i';
  const int bits = 8 * info(dtype).size - (is_signed ? 1 : 0);
  if (value.dtype() == DType::float64) {
    const double whole = std::trunc(value.as<double>());
    return whole < std::ldexp(1.0, bits) && whole >= (is_signed ? -std::ldexp(1.0, bits) : 0);
  }
  if (value.dtype() == DType::uint64 || bits == 64) return bits == 64 && value.as<double>() >= 0;
  const int64_t excess = value.as<int64_t>() >> bits;
  return excess == 0 || (is_signed && excess == -1);
}

Tensor from_scalar(Scalar value, DType dtype, const Dims& shape) {
  if (!fits(value, dtype)) fail(ErrorKind::value, "{} does not fit in {}", to_string(value), dtype);
  Tensor tensor = empty(shape, dtype);
  visit_dtype(dtype, [&]<class T>() {
    std::fill_n(
        reinterpret_cast<T*>(tensor.storage()->address()), tensor.numel(),
        static_cast<T>(dtype == DType::boolean ? value.as<bool>() : value.as<Compute<T>>()));
  });
  return tensor;
}

std::string to_string(Scalar value) {
  if (value.dtype() == DType::float64) return fmt::format("{}", value.as<double>());
  if (value.dtype() == DType::uint64) return std::to_string(value.as<std::uint64_t>());
  return std::to_string(value.as<int64_t>());
}

Tensor from_doubles(std::span<const double> values, const Dims& shape, DType dtype) {
  return write(values, shape, dtype);
}

}  // namespace tilecast
