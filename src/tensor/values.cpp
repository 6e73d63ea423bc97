// Small tensors as lists of numbers, for shapes, axes and constants.
#include "tensor/values.h"

#include "base/visit_dtype.h"
#include "kernels/scalar_functions.h"
#include "layout/axes.h"

namespace tilecast {
namespace {

template <class Number>
std::vector<Number> read(const Tensor& tensor) {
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
    auto* data = static_cast<T*>(tensor.mutable_data_ptr());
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

Tensor from_doubles(std::span<const double> values, const Dims& shape, DType dtype) {
  return write(values, shape, dtype);
}

}  // namespace tilecast
