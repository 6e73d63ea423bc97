// The parts of the extension module, and the conversions that they share.
#pragma once

#include <nanobind/nanobind.h>
#include <tilecast/tensor.h>

namespace tilecast::python {

namespace nb = nanobind;

void bind_errors();
void bind_model(nb::module_& module);
void bind_profile(nb::module_& module);

/// Borrows the memory of an array, or of a copy where its alignment or byte order calls for one.
Tensor borrow_array(nb::handle array);
/// A NumPy array that shares the tensor's memory.
nb::object to_numpy(const Tensor& tensor);
nb::object numpy_dtype(DType dtype);

}  // namespace tilecast::python
