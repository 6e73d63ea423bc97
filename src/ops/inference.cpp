// What is known of a value, and an operator's view of that while it infers its result.
#include "ops/inference.h"

#include "base/text.h"
#include "layout/axes.h"
#include "tensor/values.h"

namespace tilecast {

const Fact& Inference::fact(int input) const {
  check(input < inputs(), "input {} is required, but there are only {}", input + 1, inputs());
  return *inputs_[input];
}

const Shape& Inference::shape(int input) const {
  const std::optional<Shape>& shape = fact(input).shape;
  if (!shape) throw Undecided();
  return *shape;
}

std::string Inference::describe(int input) const {
  const Fact& known = fact(input);
  std::string name =
      known.name.empty() ? fmt::format("input {}", input + 1) : in_quotes(known.name);
  return known.shape ? fmt::format("{} (shape {})", name, *known.shape) : name;
}

std::vector<Dim> Inference::elements(int input) const {
  expect_integers(input);
  const Fact& known = fact(input);
  if (known.elements) return *known.elements;
  const Dim size = product(shape(input));
  if (!size.known()) throw Undecided();
  constexpr int64_t kLongest = 1 << 20;
  check(size.value() <= kLongest, "{} is too long for a list of sizes", describe(input));
  if (known.constant.defined()) {
    const std::vector<int64_t> values = to_integers(known.constant);
    return {values.begin(), values.end()};
  }
  std::vector<Dim> values(size.value());
  for (Dim& value : values) value = unknown();
  return values;
}

std::vector<int64_t> Inference::integers(int input) const {
  std::vector<int64_t> values;
  for (const Dim value : elements(input)) {
    if (!value.known()) throw Undecided();
    values.push_back(value.value());
  }
  return values;
}

void Inference::expect_same_dtype(int first, int last) const {
  for (int i = first; i < last; ++i) {
    if (dtype(i) == dtype(0)) continue;
    fail(ErrorKind::value, "{} is {}, but must be {} like {}", describe(i), dtype(i), dtype(0),
         describe(0));
  }
}

void Inference::expect_float32() const {
  check_supported(is_floating(dtype(0)) && dtype(0) != DType::float64,
                  "{} is not supported; float32, float16 and bfloat16 are", dtype(0));
}

void Inference::expect_floats(int input) const {
  check_supported(is_floating(dtype(input)), "{} is not supported; only floats are", dtype(input));
}

void Inference::expect_integers(int input) const {
  if (is_integer(dtype(input))) return;
  fail(ErrorKind::value, "{} must hold integers, but is {}", describe(input), dtype(input));
}

void Inference::set_shape(const Shape& shape) {
  // A plan refuses a negative size, so later shape arithmetic may count on there being none.
  for (Dim& size : result_.shape.emplace(shape)) {
    if (!size.known()) size = max(size, 0);
  }
}

void Inference::set_broadcast_shape(Shape shape, int first) {
  for (int i = first; i < inputs(); ++i) {
    const std::optional<Shape> both = broadcast_shapes(shape, this->shape(i));
    if (!both) fail(ErrorKind::value, "{} does not broadcast against shape {}", describe(i), shape);
    shape = *both;
  }
  set_shape(shape);
}

std::optional<std::vector<Dim>> tracked_elements(const Fact& fact) {
  if (fact.elements) return fact.elements;
  if (!fact.constant.defined() || is_floating(fact.dtype) ||
      fact.constant.numel() > kMaxTrackedElements) {
    return std::nullopt;
  }
  const std::vector<int64_t> values = to_integers(fact.constant);
  return std::vector<Dim>(values.begin(), values.end());
}

}  // namespace tilecast
