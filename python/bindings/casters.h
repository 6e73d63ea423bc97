// How nanobind passes tilecast's types. Include bindings.h, which ends with this.
#pragma once

#include <nanobind/nanobind.h>

#include <exception>

namespace tilecast::python {

/// Keeps the error of a failed conversion for the caller. Left to itself, nanobind would replace it
/// with a list of signatures.
void keep_conversion_error() noexcept;

bool converts(const auto& convert) noexcept {
  try {
    convert();
    return true;
  } catch (...) {
    keep_conversion_error();
    return false;
  }
}

}  // namespace tilecast::python

namespace nanobind::detail {

/// The members that nanobind asks of a caster which hands out `const T&`.
template <class T>
struct ConstantCaster {
  using Value = T;
  template <class>
  using Cast = const T&;
  template <class>
  static constexpr bool can_cast() {
    return true;
  }
};

/// None, where a parameter allows it, is the undefined tensor.
template <>
struct type_caster<tilecast::Tensor> : ConstantCaster<tilecast::Tensor> {
  static constexpr auto Name = const_name("Tensor");
  tilecast::python::Argument argument;

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return source.is_none() || tilecast::python::converts([&] { argument.set(source, false); });
  }
  explicit operator const Value&() const {
    static const Value none;
    return argument.get().tensor() != nullptr ? *argument.get().tensor() : none;
  }
  static handle from_cpp(Value tensor, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return tilecast::python::guarded([&] { return tilecast::python::wrap(std::move(tensor)); });
  }
};

/// It refers into the caster, so it is for parameters only, and not inside containers.
template <>
struct type_caster<tilecast::TensorOrScalar> : ConstantCaster<tilecast::TensorOrScalar> {
  static constexpr auto Name = const_name("Tensor | float");
  tilecast::python::Argument argument;

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return tilecast::python::converts([&] { argument.set(source, true); });
  }
  explicit operator const Value&() const { return argument.get(); }
};

template <>
struct type_caster<tilecast::Scalar> : ConstantCaster<tilecast::Scalar> {
  static constexpr auto Name = const_name("float");
  Value value = 0;

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return tilecast::python::converts([&] {
      const std::optional<Value> number = tilecast::python::to_scalar(source);
      value = number ? *number : tilecast::python::to_tensor(source).item();
    });
  }
  explicit operator const Value&() const { return value; }
  static handle from_cpp(Value number, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return tilecast::python::guarded([&] { return tilecast::python::from_scalar(number); });
  }
};

template <>
struct type_caster<tilecast::Dims> : ConstantCaster<tilecast::Dims> {
  static constexpr auto Name = const_name("int | Sequence[int]");
  Value value;

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    PyObject* const object = source.ptr();
    return tilecast::python::converts([&] { value = tilecast::python::to_dims({&object, 1}); });
  }
  explicit operator const Value&() const { return value; }
  static handle from_cpp(const Value& dims, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return tilecast::python::guarded([&] { return tilecast::python::from_dims(dims); });
  }
};

template <>
struct type_caster<tilecast::DType> : ConstantCaster<tilecast::DType> {
  static constexpr auto Name = const_name("DType");
  Value value{};

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return tilecast::python::converts([&] { value = tilecast::python::to_dtype(source); });
  }
  explicit operator const Value&() const { return value; }
  static handle from_cpp(Value dtype, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return tilecast::python::guarded([&] { return tilecast::python::from_dtype(dtype); });
  }
};

template <>
struct type_caster<tilecast::Device> : ConstantCaster<tilecast::Device> {
  static constexpr auto Name = const_name("str");
  Value value{};

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return tilecast::python::converts([&] { value = tilecast::python::to_device(source); });
  }
  explicit operator const Value&() const { return value; }
  static handle from_cpp(Value device, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return PyUnicode_FromString(to_string(device).c_str());
  }
};

}  // namespace nanobind::detail
