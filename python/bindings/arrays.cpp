// Tensors to and from NumPy arrays, without copies.
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <optional>

#include "base/check.h"
#include "bindings.h"

namespace tilecast::python {
namespace {

using Code = nb::dlpack::dtype_code;

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  const char kind = info(dtype).kind;
  const Code code = dtype == DType::bfloat16 ? Code::Bfloat
                    : kind == 'b'            ? Code::Bool
                    : kind == 'i'            ? Code::Int
                    : kind == 'u'            ? Code::UInt
                                             : Code::Float;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

nb::object helper(const char* name) { return nb::module_::import_("tilecast._numpy").attr(name); }

/// Nothing for what is no array, or one that kernels cannot read as it is.
std::optional<Tensor> try_borrow(nb::handle object) {
  auto array = std::make_shared<nb::ndarray<nb::ro, nb::device::cpu>>();
  if (!nb::try_cast(object, *array, false)) return std::nullopt;
  for (const DTypeInfo& type : kDTypes) {
    if (dlpack_dtype(type.dtype) != array->dtype()) continue;
    if (reinterpret_cast<std::uintptr_t>(array->data()) % type.size != 0) break;
    return from_blob(
        {array->data(), type.dtype, Dims(array->shape_ptr(), array->shape_ptr() + array->ndim()),
         Dims(array->stride_ptr(), array->stride_ptr() + array->ndim()), false, array});
  }
  return std::nullopt;
}

}  // namespace

Tensor borrow_array(nb::handle array) {
  if (std::optional<Tensor> tensor = try_borrow(array)) return *tensor;
  const nb::object plain = helper("as_plain_array")(array);
  const auto name = nb::cast<std::string>(plain.attr("dtype").attr("name"));
  const bool is_bfloat16 = name == "bfloat16";
  const std::optional<Tensor> tensor =
      try_borrow(is_bfloat16 ? plain.attr("view")("uint16") : plain);
  if (!tensor) fail(ErrorKind::value, "it is {}, but must hold bool, integers or floats", name);
  return is_bfloat16 ? Tensor(tensor->storage(), DType::bfloat16, tensor->layout()) : *tensor;
}

nb::object to_numpy(const Tensor& tensor) {
  if (tensor.dtype() == DType::bfloat16) {
    return to_numpy({tensor.storage(), DType::uint16, tensor.layout()})
        .attr("view")(numpy_dtype(DType::bfloat16));
  }
  const PerAxis<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  using Owner = std::shared_ptr<Storage>;
  const nb::capsule owner(new Owner(tensor.storage()),
                          [](void* held) noexcept { delete static_cast<Owner*>(held); });
  return nb::ndarray<nb::numpy>(tensor.mutable_data_ptr(), shape.size(), shape.data(), owner,
                                tensor.strides().data(), dlpack_dtype(tensor.dtype()))
      .cast();
}

nb::object numpy_dtype(DType dtype) { return helper("dtype_named")(info(dtype).name); }

}  // namespace tilecast::python
