// Moves the products with constant weights that gain from it to block-scaled int16.
#include <fnmatch.h>

#include <algorithm>
#include <cmath>

#include "kernels/pairs.h"
#include "kernels/quantize.h"
#include "layout/axes.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/quantize.h"
#include "passes/passes.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

/// The weights that one input channel feeds.
struct Channel {
  double norm;
  /// Whether a few dwarf the others, which would then be lost beside an outlier in the input.
  bool spiky;
};

Channel measure(std::span<const float> weights) {
  constexpr double kSpiky = 32;
  double squares = 0;
  int64_t nonzero = 0;
#pragma omp simd reduction(+ : squares, nonzero)
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const float weight = weights[i];
    squares += static_cast<double>(weight) * weight;
    nonzero += weight != 0 ? 1 : 0;
  }
  // The median is below a bound exactly if most entries are.
  const auto bound = static_cast<float>(
      std::sqrt(squares / static_cast<double>(std::max<int64_t>(nonzero, 1))) / kSpiky);
  int64_t small = 0;
#pragma omp simd reduction(+ : small)
  for (std::size_t i = 0; i < weights.size(); ++i) {
    small += weights[i] != 0 && std::abs(weights[i]) < bound ? 1 : 0;
  }
  return {std::sqrt(squares), 2 * small > nonzero};
}

/// Moves scale from each channel's weights to its input, in powers of two, until all weigh alike.
/// An input channel that is large because its weights are small then no longer sets a block's
/// scale.
struct Equalization {
  std::vector<double> input_factors, weight_factors;
  std::vector<int64_t> exact;
};

std::optional<Equalization> equalize(const Tensor& by_channel) {
  const int64_t size = by_channel.numel() / by_channel.shape()[0];
  std::vector<Channel> channels;
  std::vector<double> norms;
  for (int64_t i = 0; i < by_channel.shape()[0]; ++i) {
    const Channel& channel = channels.emplace_back(
        measure({by_channel.data<float>() + i * size, static_cast<std::size_t>(size)}));
    if (!(channel.norm < 0x1p60)) return std::nullopt;
    if (channel.norm > 0) norms.push_back(channel.norm);
  }
  if (norms.empty()) return std::nullopt;
  std::ranges::nth_element(norms, norms.begin() + count(norms) / 2);
  const double median = norms[norms.size() / 2];
  if (median < 0x1p-60) return std::nullopt;
  Equalization result;
  for (const auto& [norm, spiky] : channels) {
    const double power = std::round(std::log2(norm / median));
    // A factor beyond this could take an ordinary input out of float32's range.
    const bool exact = norm > 0 && (spiky || power > 20);
    if (exact) result.exact.push_back(count(result.input_factors));
    const double factor = exact || norm == 0 ? 0 : std::exp2(std::max(power, -40.0));
    result.input_factors.push_back(factor);
    result.weight_factors.push_back(factor == 0 ? 0 : 1 / factor);
  }
  return result;
}

/// Compares cycles for one row of the result, with AVX-512's rates.
bool gains(int64_t taps, int64_t depth, int64_t columns, int64_t exact) {
  const auto vectors = static_cast<double>(taps * ceil_div(columns, kPanel));
  const auto blocks = static_cast<double>(ceil_div(depth, kQuantBlock));
  const auto words = static_cast<double>(quantized_words(depth) + 3 * exact);
  const double quantizing = static_cast<double>(depth) / 4 + 30 * blocks;
  return vectors * (words / 2 + 2 * blocks) + quantizing <
         0.8 * vectors * static_cast<double>(depth) / 2;
}

bool is_kept_exact(const Node& node, std::span<const std::string> patterns) {
  return std::ranges::any_of(node.sources, [&](const Source& source) {
    return std::ranges::any_of(patterns, [&](const std::string& pattern) {
      return pattern == source.name || fnmatch(pattern.c_str(), source.name.c_str(), 0) == 0;
    });
  });
}

bool is_for_winograd(const Conv& conv, const Dims& filters) {
  const auto is_unit = [](const Dims& steps) { return product(steps) == 1; };
  return filters.slice(2, filters.size()) == Dims{3, 3} && is_unit(conv.window.strides) &&
         is_unit(conv.window.dilations);
}

Node* quantize_product(const Node& node, Patch& p) {
  const auto* conv = node.op.as<Conv>();
  Node* weights = p.cast(node.inputs[1], DType::float32);
  const Tensor& values = weights->fact.constant;
  const int64_t axis = conv != nullptr ? 1 : 0;
  const int64_t depth = values.shape()[axis];
  const int64_t columns = values.shape()[1 - axis];
  const int64_t taps = values.numel() / depth / columns;
  if (!int16_gains()) return p.decline("this CPU would not gain");
  if (conv != nullptr && conv->groups != 1) return p.decline("it has groups");
  const bool winograd = conv != nullptr && is_for_winograd(*conv, values.shape());
  if (winograd && depth < 8 * kPanel) return p.decline("Winograd in float32 is faster");
  if (depth < kPanel || !gains(taps, depth, columns, 0)) {
    return p.decline("it is too small to gain");
  }

  Dims channels_first = iota(values.dim());
  std::swap(channels_first[0], channels_first[axis]);
  const std::optional<Equalization> scaling =
      equalize(Tensor(values.storage(), values.dtype(), values.layout().permuted(channels_first))
                   .contiguous());
  if (!scaling) return p.decline("its weights are zero, extreme or not finite");
  if (winograd ? !scaling->exact.empty() : !gains(taps, depth, columns, count(scaling->exact))) {
    return p.decline("too many channels have outlying weights");
  }
  // The image's size decides whether it gains, so that is left to each plan.
  if (winograd) {
    Conv allowed = *conv;
    allowed.int16_winograd = true;
    return p.add(allowed, node.inputs);
  }

  // Pairs add a weight to a value, and the sum must be an int16 too.
  const bool paired = taps == 1 && pairs_gain(quantized_words(depth), columns);
  const auto quantized = [&](Node* x, int64_t along, int64_t largest,
                             const std::vector<double>& factors) {
    return p.add(paired ? Quantize{along, largest} : Quantize{along},
                 {x, p.constant(from_doubles(factors, {depth}, DType::float32)),
                  p.constant(integer_list(scaling->exact))});
  };
  std::vector<Node*> inputs = node.inputs;
  inputs[0] =
      quantized(inputs[0], conv != nullptr ? 1 : -1, kLargestPairedValue, scaling->input_factors);
  inputs[1] = quantized(weights, axis, kLargestPairedWeight, scaling->weight_factors);
  const auto with_blocks = [&](auto op) {
    op.int16_depth = quantized_words(depth);
    return p.add(op, inputs);
  };
  return conv != nullptr ? with_blocks(*conv) : with_blocks(*node.op.as<MatMul>());
}

}  // namespace

std::vector<Declined> use_int16(Graph& graph, std::span<const std::string> keep_exact) {
  for (const std::string& pattern : keep_exact) {
    const auto matches = [&](const Node& node) { return is_kept_exact(node, {&pattern, 1}); };
    check(std::ranges::any_of(graph.nodes(), matches),
          "keep_exact: no node that runs is named like \"{}\"", pattern);
  }
  const auto is_weighted = [](const Node& node) {
    const auto* conv = node.op.as<Conv>();
    const bool product = (conv != nullptr && !conv->int16_winograd) ||
                         (node.op.as<MatMul>() != nullptr && node.inputs[1]->rank() == 2);
    return product && node.dtype() == DType::float32 &&
           node.inputs[0]->op.as<Quantize>() == nullptr && node.inputs[1]->is_constant() &&
           node.inputs[1]->fact.constant.numel() > 0;
  };
  const Rule rule{"int16", Pattern::inner(is_weighted, {}), [&](const Match& m, Patch& p) {
                    return is_kept_exact(*m.root(), keep_exact)
                               ? p.decline("it is named in keep_exact")
                               : quantize_product(*m.root(), p);
                  }};
  std::vector<Declined> declined;
  apply_rules(graph, {&rule, 1}, declined);
  return declined;
}

}  // namespace tilecast
