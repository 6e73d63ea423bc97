// Neural-network operators, with the names and meanings of torch.nn.functional.
//
// An undefined Tensor stands for None. An image is [images, channels, spatial...], and convolution
// and pooling also take one without its first axis. A list of sizes has an entry for each spatial
// axis, or one for all.
#pragma once

#include <tilecast/tensor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

namespace tilecast::nn {

/// Each with PyTorch's default parameters.
enum class Activation : std::uint8_t {
  none,
  relu,
  relu6,
  leaky_relu,
  elu,
  selu,
  gelu,
  gelu_tanh,
  silu,
  mish,
  sigmoid,
  logsigmoid,
  tanh,
  softplus,
  hardtanh,
  hardsigmoid,
  hardswish,
};

/// Throws for a name that is none of the above.
Activation activation_named(std::string_view name);

Tensor activate(const Tensor& x, Activation activation, bool inplace = false);
// clang-format off
inline Tensor relu(const Tensor& x, bool inplace = false) { return activate(x, Activation::relu, inplace); }
inline Tensor relu6(const Tensor& x, bool inplace = false) { return activate(x, Activation::relu6, inplace); }
inline Tensor selu(const Tensor& x, bool inplace = false) { return activate(x, Activation::selu, inplace); }
inline Tensor silu(const Tensor& x, bool inplace = false) { return activate(x, Activation::silu, inplace); }
inline Tensor mish(const Tensor& x, bool inplace = false) { return activate(x, Activation::mish, inplace); }
inline Tensor hardsigmoid(const Tensor& x, bool inplace = false) { return activate(x, Activation::hardsigmoid, inplace); }
inline Tensor hardswish(const Tensor& x, bool inplace = false) { return activate(x, Activation::hardswish, inplace); }
inline Tensor sigmoid(const Tensor& x) { return activate(x, Activation::sigmoid); }
inline Tensor logsigmoid(const Tensor& x) { return activate(x, Activation::logsigmoid); }
inline Tensor tanh(const Tensor& x) { return activate(x, Activation::tanh); }
// clang-format on
/// `approximate` is "none" or "tanh".
Tensor gelu(const Tensor& x, std::string_view approximate = "none");
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01, bool inplace = false);
Tensor elu(const Tensor& x, double alpha = 1, bool inplace = false);
Tensor hardtanh(const Tensor& x, double low = -1, double high = 1, bool inplace = false);
Tensor softplus(const Tensor& x, double beta = 1, double threshold = 20);
/// `weight` has one slope, or one for each channel.
Tensor prelu(const Tensor& x, const Tensor& weight);

/// activation(x weightᵀ + bias).
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              Activation activation = Activation::none);

struct ConvOptions {
  Dims stride{1};
  Dims padding{0};
  Dims output_padding{0};  ///< For transposed convolution only.
  Dims dilation{1};
  std::int64_t groups = 1;
  bool same = false;  ///< In place of `padding`: as much as keeps the size at a stride of 1.
  Activation activation = Activation::none;
};

// Over `rank` spatial axes, from 1 to 3. The result is channels-last in memory.
Tensor conv(int rank, const Tensor& x, const Tensor& weight, const Tensor& bias = {},
            const ConvOptions& options = {});
Tensor conv_transpose(int rank, const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                      const ConvOptions& options = {});

/// A linear layer or a convolution that holds its own copy of the weights, packed for its kernel.
/// Any thread may call it.
class Prepared {
 public:
  struct Layer;
  explicit Prepared(std::shared_ptr<const Layer> layer) : layer_(std::move(layer)) {}

  Tensor operator()(const Tensor& x) const;

 private:
  std::shared_ptr<const Layer> layer_;
};

Prepared prepare_linear(const Tensor& weight, const Tensor& bias = {},
                        Activation activation = Activation::none);
Prepared prepare_conv(const Tensor& weight, const Tensor& bias = {},
                      const ConvOptions& options = {});
Prepared prepare_conv_transpose(const Tensor& weight, const Tensor& bias = {},
                                const ConvOptions& options = {});

struct PoolOptions {
  Dims stride;  ///< Empty for the kernel's size.
  Dims padding{0};
  Dims dilation{1};
  bool ceil_mode = false;
  bool count_include_pad = true;
};

// Over `rank` spatial axes. The result keeps the order of the input's axes in memory.
Tensor max_pool(int rank, const Tensor& x, const Dims& kernel, const PoolOptions& options = {});
Tensor avg_pool(int rank, const Tensor& x, const Dims& kernel, const PoolOptions& options = {});
/// A size of -1 keeps its axis.
Tensor adaptive_max_pool(int rank, const Tensor& x, const Dims& sizes);
Tensor adaptive_avg_pool(int rank, const Tensor& x, const Dims& sizes);

/// One of the functions above under PyTorch's name for a rank, as in `conv2d(x, w, b, {.groups =
/// 2})`.
template <int kRank, class... Args>
struct OfRank;
template <int kRank>
struct OfRank<kRank, ConvOptions> {
  Tensor (*function)(int, const Tensor&, const Tensor&, const Tensor&, const ConvOptions&);
  Tensor operator()(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                    const ConvOptions& options = {}) const {
    return function(kRank, x, weight, bias, options);
  }
};
template <int kRank>
struct OfRank<kRank, PoolOptions> {
  Tensor (*function)(int, const Tensor&, const Dims&, const PoolOptions&);
  Tensor operator()(const Tensor& x, const Dims& kernel, const PoolOptions& options = {}) const {
    return function(kRank, x, kernel, options);
  }
};
template <int kRank>
struct OfRank<kRank> {
  Tensor (*function)(int, const Tensor&, const Dims&);
  Tensor operator()(const Tensor& x, const Dims& sizes) const { return function(kRank, x, sizes); }
};
inline constexpr OfRank<1, ConvOptions> conv1d{conv}, conv_transpose1d{conv_transpose};
inline constexpr OfRank<2, ConvOptions> conv2d{conv}, conv_transpose2d{conv_transpose};
inline constexpr OfRank<3, ConvOptions> conv3d{conv}, conv_transpose3d{conv_transpose};
inline constexpr OfRank<1, PoolOptions> max_pool1d{max_pool}, avg_pool1d{avg_pool};
inline constexpr OfRank<2, PoolOptions> max_pool2d{max_pool}, avg_pool2d{avg_pool};
inline constexpr OfRank<3, PoolOptions> max_pool3d{max_pool}, avg_pool3d{avg_pool};
inline constexpr OfRank<1> adaptive_max_pool1d{adaptive_max_pool},
    adaptive_avg_pool1d{adaptive_avg_pool};
inline constexpr OfRank<2> adaptive_max_pool2d{adaptive_max_pool},
    adaptive_avg_pool2d{adaptive_avg_pool};
inline constexpr OfRank<3> adaptive_max_pool3d{adaptive_max_pool},
    adaptive_avg_pool3d{adaptive_avg_pool};

/// Give either `size` or `scale_factor`.
struct InterpolateOptions {
  Dims size;
  std::vector<double> scale_factor;
  /// "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic" or "area".
  std::string_view mode = "nearest";
  bool align_corners = false;
  bool recompute_scale_factor = false;
  bool antialias = false;
};

Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

Tensor softmax(const Tensor& x, std::int64_t axis);
Tensor log_softmax(const Tensor& x, std::int64_t axis);

/// Over the last axes, which must have `shape`.
Tensor layer_norm(const Tensor& x, const Dims& shape, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);
/// `eps` is by default the machine epsilon of the type that it computes in.
Tensor rms_norm(const Tensor& x, const Dims& shape, const Tensor& weight = {},
                std::optional<double> eps = {});
Tensor group_norm(const Tensor& x, std::int64_t groups, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);
Tensor instance_norm(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {},
                     double eps = 1e-5);
/// Without `mean` and `variance` it takes those of the batch.
Tensor batch_norm(const Tensor& x, const Tensor& mean, const Tensor& variance,
                  const Tensor& weight = {}, const Tensor& bias = {}, double eps = 1e-5);

struct AttentionOptions {
  Tensor attn_mask;  ///< True for the keys that count, or floats to add to the scores.
  bool is_causal = false;
  std::optional<double> scale;  ///< By default 1 / sqrt(depth).
  bool enable_gqa = false;      ///< Whether keys and values may have fewer heads than the queries.
};

/// A query whose keys are all masked gives zeros.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

}  // namespace tilecast::nn
