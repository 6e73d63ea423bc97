// A model's inputs and their sizes, from --input, --shape and --bucket.
#include <tilecast/npy.h>

#include <algorithm>
#include <charconv>
#include <random>

#include "base/text.h"
#include "commands.h"
#include "tensor/values.h"

namespace tilecast::cli {
namespace {

std::pair<std::string, std::string> split_assignment(std::string_view flag,
                                                     const std::string& text) {
  const std::size_t sign = text.find('=');
  check(sign != std::string::npos, "{} {} must have the form NAME=VALUE", flag, text);
  return {text.substr(0, sign), text.substr(sign + 1)};
}

std::vector<int64_t> parse_sizes(std::string_view text, char separator) {
  std::vector<int64_t> sizes;
  for (const char* at = text.begin(); at != text.end();) {
    int64_t size = -1;
    at = std::from_chars(at, text.end(), size).ptr;
    const bool goes_on = text.end() - at > 1 && *at == separator;
    if (goes_on) ++at;
    check(size >= 0 && (goes_on || at == text.end()),
          "\"{0}\" must be sizes joined by '{1}', as in 1{1}3{1}224", text, separator);
    sizes.push_back(size);
  }
  return sizes;
}

/// Floats are standard normal. Integers and bools are 1, which is a valid token, token type and
/// mask.
Tensor seeded(DType dtype, const Dims& shape, std::mt19937& random) {
  std::vector<double> values(Layout::dense(shape).numel(), 1);
  if (is_floating(dtype)) {
    std::normal_distribution<double> normal;
    for (double& value : values) value = normal(random);
  }
  return from_doubles(values, shape, dtype);
}

/// A dynamic axis takes the size that its name has in a given input, or 1.
Dims default_shape(const ValueInfo& input, const Model& model, const NamedTensors& given) {
  const auto size_named = [&](const std::string& name) -> int64_t {
    for (const ValueInfo& other : model.inputs()) {
      const Tensor* tensor = given.find(other.name);
      if (name.empty() || tensor == nullptr || !other.shape) continue;
      const auto axis = std::ranges::find(*other.shape, name, &Axis::name) - other.shape->begin();
      if (axis < std::min<int64_t>(tensor->dim(), std::ssize(*other.shape))) {
        return tensor->shape()[axis];
      }
    }
    return 1;
  };
  if (!input.shape) {
    fail(ErrorKind::value, "input \"{}\" declares no shape; give one with --shape", input.name);
  }
  Dims shape;
  for (const Axis& axis : *input.shape) {
    shape.push_back(axis.size >= 0 ? axis.size : size_named(axis.name));
  }
  return shape;
}

}  // namespace

Buckets parse_buckets(const std::vector<std::string>& texts) {
  Buckets buckets;
  for (const std::string& text : texts) {
    const auto [key, sizes] = split_assignment("--bucket", text);
    std::ranges::copy(parse_sizes(sizes, ','), std::back_inserter(buckets[key]));
  }
  return buckets;
}

NamedTensors load_named(std::string_view flag, const std::vector<std::string>& texts) {
  NamedTensors tensors;
  for (const std::string& text : texts) {
    const auto [name, file] = split_assignment(flag, text);
    tensors.emplace_back(name, load_npy(file));
  }
  return tensors;
}

NamedTensors make_inputs(const Model& model, const Arguments& arguments) {
  std::mt19937 random(0);
  NamedTensors inputs = load_named("--input", arguments.inputs);
  for (const std::string& text : arguments.shapes) {
    const auto [name, shape] = split_assignment("--shape", text);
    const auto input = std::ranges::find(model.inputs(), name, &ValueInfo::name);
    // The model says what is wrong with an unknown name.
    const DType dtype = input != model.inputs().end() ? input->dtype : DType::float32;
    const std::vector<int64_t> sizes = parse_sizes(shape, 'x');
    inputs.emplace_back(name, seeded(dtype, {sizes.begin(), sizes.end()}, random));
  }
  for (const ValueInfo& input : model.inputs()) {
    if (inputs.find(input.name) != nullptr) continue;
    inputs.emplace_back(input.name,
                        seeded(input.dtype, default_shape(input, model, inputs), random));
  }
  return inputs;
}

}  // namespace tilecast::cli
