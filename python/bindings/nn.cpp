// The module tilecast.nn.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <tilecast/indexing.h>
#include <tilecast/nn.h>

#include <functional>
#include <string>

#include "base/check.h"
#include "bindings.h"

namespace tilecast::python {
namespace {

using namespace nb::literals;
using Name = std::optional<std::string_view>;

template <class... Args>
void add(nb::handle module, const std::string& name, const Args&... args) {
  def(module, name.c_str(), As::function, args...);
}

auto maybe(const char* name) { return nb::arg(name) = nb::none(); }

nn::Activation activation_of(Name name) { return nn::activation_named(name.value_or("none")); }

Dims dims_of(nb::handle object) {
  PyObject* const pointer = object.ptr();
  return object.is_none() ? Dims{} : to_dims({&pointer, 1});
}

void bind_activations(nb::module_& module) {
  for (const char* name : {"relu", "relu6", "selu", "silu", "mish", "hardsigmoid", "hardswish"}) {
    add(
        module, name,
        [how = activation_of(name)](const Tensor& x, bool inplace) {
          return nn::activate(x, how, inplace);
        },
        "input"_a, "inplace"_a = false, "The activation of this name, of each element.");
  }
  for (const char* name : {"sigmoid", "logsigmoid", "tanh"}) {
    add(
        module, name, [how = activation_of(name)](const Tensor& x) { return nn::activate(x, how); },
        "input"_a, "The activation of this name, of each element.");
  }
  add(module, "gelu", &nn::gelu, "input"_a, "approximate"_a = "none",
      "x times the normal distribution function, or with `approximate='tanh'` an estimate of it.");
  add(module, "leaky_relu", &nn::leaky_relu, "input"_a, "negative_slope"_a = 0.01,
      "inplace"_a = false, "x, times `negative_slope` where it is negative.");
  add(module, "elu", &nn::elu, "input"_a, "alpha"_a = 1.0, "inplace"_a = false,
      "x, or alpha * (exp(x) - 1) where it is negative.");
  add(module, "hardtanh", &nn::hardtanh, "input"_a, "min_val"_a = -1.0, "max_val"_a = 1.0,
      "inplace"_a = false, "x, kept between the two bounds.");
  add(module, "softplus", &nn::softplus, "input"_a, "beta"_a = 1.0, "threshold"_a = 20.0,
      "log(1 + exp(beta * x)) / beta, or x where beta * x is above `threshold`.");
  add(module, "prelu", &nn::prelu, "input"_a, "weight"_a,
      "`leaky_relu` with one slope, or one for each channel.");
  add(module, "softmax", &nn::softmax, "input"_a, "dim"_a, "exp(x) over its sum along `dim`.");
  add(module, "log_softmax", &nn::log_softmax, "input"_a, "dim"_a, "The logarithm of `softmax`.");
}

nn::ConvOptions conv_options(const Dims& stride, nb::handle padding, const Dims& extra,
                             const Dims& dilation, int64_t groups, Name activation) {
  const Name word =
      nb::isinstance<nb::str>(padding) ? Name(nb::cast<std::string_view>(padding)) : Name();
  check(!word || word == "same" || word == "valid",
        R"(padding is "{}", but must be "same", "valid" or numbers)", word.value_or(""));
  return {stride,         word ? Dims{0} : dims_of(padding), extra, dilation, groups,
          word == "same", activation_of(activation)};
}

// These two put the options behind a function's leading arguments, each in PyTorch's order.

template <class... Leading>
void add_conv(nb::handle module, const std::string& name, auto function, const char* doc,
              const auto&... leading) {
  add(
      module, name,
      [function](const Leading&... tensors, const Dims& stride, nb::handle padding,
                 const Dims& dilation, int64_t groups, Name activation) {
        return function(tensors...,
                        conv_options(stride, padding, {0}, dilation, groups, activation));
      },
      leading..., "weight"_a, maybe("bias"), "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
      "groups"_a = 1, nb::kw_only(), maybe("activation"), doc);
}

template <class... Leading>
void add_transposed(nb::handle module, const std::string& name, auto function, const char* doc,
                    const auto&... leading) {
  add(
      module, name,
      [function](const Leading&... tensors, const Dims& stride, nb::handle padding,
                 const Dims& extra, int64_t groups, const Dims& dilation, Name activation) {
        return function(tensors...,
                        conv_options(stride, padding, extra, dilation, groups, activation));
      },
      leading..., "weight"_a, maybe("bias"), "stride"_a = 1, "padding"_a = 0,
      "output_padding"_a = 0, "groups"_a = 1, "dilation"_a = 1, nb::kw_only(), maybe("activation"),
      doc);
}

void bind_layers(nb::module_& module) {
  nb::class_<nn::Prepared>(module, "Prepared",
                           "A layer with its own copy of the weights, packed once.")
      .def("__call__", &nn::Prepared::operator(), "input"_a);
  add(
      module, "embedding",
      [](const Tensor& index, const Tensor& weight) { return embedding(weight, index); }, "input"_a,
      "weight"_a, "The rows of `weight` that `input` names.");
  add(
      module, "linear",
      [](const Tensor& x, const Tensor& weight, const Tensor& bias, Name activation) {
        return nn::linear(x, weight, bias, activation_of(activation));
      },
      "input"_a, "weight"_a, maybe("bias"), nb::kw_only(), maybe("activation"),
      "activation(input @ weight.T + bias), in one pass.");
  add(
      module, "prepare_linear",
      [](const Tensor& weight, const Tensor& bias, Name activation) {
        return nn::prepare_linear(weight, bias, activation_of(activation));
      },
      "weight"_a, maybe("bias"), nb::kw_only(), maybe("activation"),
      "`linear` as a function of the input alone, with the weights packed once.");
  add_conv<Tensor, Tensor>(
      module, "prepare_conv", &nn::prepare_conv,
      "A convolution as a function of the input alone, with the weights packed once.");
  add_transposed<Tensor, Tensor>(
      module, "prepare_conv_transpose", &nn::prepare_conv_transpose,
      "A transposed convolution as a function of the input alone, with the weights packed once.");
  for (const int rank : {1, 2, 3}) {
    add_conv<Tensor, Tensor, Tensor>(module, fmt::format("conv{}d", rank),
                                     std::bind_front(nn::conv, rank),
                                     "Convolution by weights [outputs, inputs of a group, "
                                     "kernel...]. The result is channels-last.",
                                     "input"_a);
    add_transposed<Tensor, Tensor, Tensor>(
        module, fmt::format("conv_transpose{}d", rank), std::bind_front(nn::conv_transpose, rank),
        "Transposed convolution by weights [inputs, outputs of a group, kernel...]. The result is "
        "channels-last.",
        "input"_a);
  }
}

void bind_pooling(nb::module_& module, int rank) {
  add(
      module, fmt::format("max_pool{}d", rank),
      [rank](const Tensor& x, const Dims& kernel, nb::handle stride, const Dims& padding,
             const Dims& dilation, bool ceil_mode) {
        return nn::max_pool(rank, x, kernel, {dims_of(stride), padding, dilation, ceil_mode});
      },
      "input"_a, "kernel_size"_a, maybe("stride"), "padding"_a = 0, "dilation"_a = 1,
      "ceil_mode"_a = false, "The maximum of each window. NaN propagates.");
  add(
      module, fmt::format("avg_pool{}d", rank),
      [rank](const Tensor& x, const Dims& kernel, nb::handle stride, const Dims& padding,
             bool ceil_mode, bool with_padding) {
        return nn::avg_pool(rank, x, kernel,
                            {dims_of(stride), padding, {1}, ceil_mode, with_padding});
      },
      "input"_a, "kernel_size"_a, maybe("stride"), "padding"_a = 0, "ceil_mode"_a = false,
      "count_include_pad"_a = true, "The mean of each window.");
  for (const auto& [name, pool] :
       {std::pair{"max", &nn::adaptive_max_pool}, {"avg", &nn::adaptive_avg_pool}}) {
    add(
        module, fmt::format("adaptive_{}_pool{}d", name, rank),
        [rank, pool](const Tensor& x, nb::handle given) {
          if (PyTuple_Check(given.ptr()) == 0 && PyList_Check(given.ptr()) == 0) {
            return pool(rank, x, dims_of(given));
          }
          Dims sizes;
          for (nb::handle size : given) sizes.push_back(size.is_none() ? -1 : to_integer(size));
          return pool(rank, x, sizes);
        },
        "input"_a, "output_size"_a,
        "Pools the spatial axes to `output_size`, in which None keeps an axis.");
  }
}

Tensor interpolate(const Tensor& x, nb::handle size, nb::handle scale_factor, std::string_view mode,
                   std::optional<bool> align_corners, std::optional<bool> recompute,
                   bool antialias) {
  std::vector<double> scales;
  if (PySequence_Check(scale_factor.ptr()) != 0) {
    for (nb::handle scale : scale_factor) scales.push_back(static_cast<double>(nb::float_(scale)));
  } else if (!scale_factor.is_none()) {
    scales.push_back(static_cast<double>(nb::float_(scale_factor)));
  }
  return nn::interpolate(x, {dims_of(size), scales, mode, align_corners.value_or(false),
                             recompute.value_or(false), antialias});
}

/// `from_input` says whether the statistics are the input's own, which PyTorch would then add to
/// the running ones.
void check_statistics(const Tensor& mean, const Tensor& variance, bool from_input) {
  check_supported(!from_input || !(mean.defined() || variance.defined()),
                  "updating running_mean and running_var is not supported; pass None for both");
  check(from_input || (mean.defined() && variance.defined()),
        "running_mean and running_var are required");
}

void bind_norms(nb::module_& module) {
  add(module, "layer_norm", &nn::layer_norm, "input"_a, "normalized_shape"_a, maybe("weight"),
      maybe("bias"), "eps"_a = 1e-5,
      "Gives the last axes mean 0 and variance 1, then scales and shifts.");
  add(module, "rms_norm", &nn::rms_norm, "input"_a, "normalized_shape"_a, maybe("weight"),
      maybe("eps"), "Divides the last axes by their root mean square, then scales.");
  add(module, "group_norm", &nn::group_norm, "input"_a, "num_groups"_a, maybe("weight"),
      maybe("bias"), "eps"_a = 1e-5, "Normalises each group of channels of each image.");
  add(
      module, "batch_norm",
      [](const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& weight,
         const Tensor& bias, bool training, double /*momentum*/, double eps) {
        check_statistics(mean, variance, training);
        return nn::batch_norm(x, mean, variance, weight, bias, eps);
      },
      "input"_a, "running_mean"_a.none(), "running_var"_a.none(), maybe("weight"), maybe("bias"),
      "training"_a = false, "momentum"_a = 0.1, "eps"_a = 1e-5,
      "Normalises each channel by the given statistics, or with `training` by those of the batch.");
  add(
      module, "instance_norm",
      [](const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& weight,
         const Tensor& bias, bool from_input, double /*momentum*/, double eps) {
        check_statistics(mean, variance, from_input);
        return from_input ? nn::instance_norm(x, weight, bias, eps)
                          : nn::batch_norm(x, mean, variance, weight, bias, eps);
      },
      "input"_a, maybe("running_mean"), maybe("running_var"), maybe("weight"), maybe("bias"),
      "use_input_stats"_a = true, "momentum"_a = 0.1, "eps"_a = 1e-5,
      "Normalises each channel of each image.");
}

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
                 double dropout, bool is_causal, std::optional<double> scale, bool enable_gqa) {
  check_supported(dropout == 0, "dropout_p is {}, but only 0 is supported", dropout);
  return nn::scaled_dot_product_attention(query, key, value, {mask, is_causal, scale, enable_gqa});
}

}  // namespace

void bind_nn(nb::module_& module) {
  // Entered in sys.modules, where `import tilecast.nn` finds it.
  auto functions = nb::borrow<nb::module_>(PyImport_AddModule("tilecast.nn"));
  module.attr("nn") = functions;
  functions.doc() = "Neural-network operators, with the names and meanings of torch.nn.functional.";
  bind_activations(functions);
  bind_layers(functions);
  for (const int rank : {1, 2, 3}) bind_pooling(functions, rank);
  bind_norms(functions);
  add(functions, "interpolate", &interpolate, "input"_a, maybe("size"), maybe("scale_factor"),
      "mode"_a = "nearest", maybe("align_corners"), maybe("recompute_scale_factor"),
      "antialias"_a = false, "Resizes the spatial axes to `size`, or by `scale_factor`.");
  add(functions, "scaled_dot_product_attention", &attention, "query"_a, "key"_a, "value"_a,
      maybe("attn_mask"), "dropout_p"_a = 0.0, "is_causal"_a = false, maybe("scale"),
      "enable_gqa"_a = false,
      "softmax(query @ key.mT * scale + mask) @ value, without storing the matrix of scores.");
}

}  // namespace tilecast::python
