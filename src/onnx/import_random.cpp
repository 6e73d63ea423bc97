// Importers of the random operators, and of Dropout.
#include <bit>
#include <numbers>

#include "graph/loop.h"
#include "onnx/node_importer.h"
#include "ops/indexing.h"
#include "ops/normalize.h"
#include "ops/random.h"
#include "ops/reduce.h"

namespace tilecast::onnx {
namespace {

/// Over [0, 1), with the precision that suits `dtype`. With a seed it is the same in every run,
/// though not in every iteration of a loop.
Term uniform(NodeImporter& n, const Term& shape, DType dtype, std::optional<double> seed) {
  const auto seeded = [&] { return shape.list({std::bit_cast<int64_t>(seed.value_or(0))}); };
  Sizes keys{seed ? seeded() : n.term(n.add(Entropy{count(n.graph().nodes())}, {}))};
  for (Node* iteration : n.iterations()) keys.emplace_back(n.term(iteration));
  return shape.with(Uniform{dtype == DType::float64}, {shape.list(keys)});
}

Term uniform(NodeImporter& n, const Term& shape, DType dtype) {
  return uniform(n, shape, dtype, n.has("seed") ? std::optional(n.real("seed", 0)) : std::nullopt);
}

Term between(NodeImporter& n, const Term& shape, DType dtype) {
  const double low = n.real("low", 0);
  return uniform(n, shape, dtype) * (n.real("high", 1) - low) + low;
}

/// By Box and Muller's transform.
Term normal(NodeImporter& n, const Term& shape, DType dtype) {
  const Term pairs = uniform(n, shape.list({2, shape}), dtype);
  const Term radius = ((1 - pairs.at(0, 0)).apply(Fn::log) * -2).apply(Fn::sqrt);
  const Term turned = (pairs.at(0, 1) * (2 * std::numbers::pi)).apply(Fn::cos);
  return radius * turned * n.real("scale", 1) + n.real("mean", 0);
}

/// The shape and the usual dtype come from an input if `like`.
Importer drawn(Term (*draw)(NodeImporter&, const Term&, DType), bool like) {
  return {[=](NodeImporter& n) -> Node* {
    const DType dtype = n.dtype("dtype", like ? n.input(0)->dtype() : DType::float32);
    check(is_floating(dtype), "random numbers must be floats, not {}", dtype);
    check(like || n.has("shape"), "attribute \"shape\" is required");
    const Term shape = like ? n.term(0).shape() : n.term(n.list_operand("shape", 0));
    return draw(n, shape, dtype).cast(dtype);
  }};
}

Node* bernoulli(NodeImporter& n) {
  const Term chance = n.term(0).widened();
  return (uniform(n, chance.shape(), chance.dtype()) < chance)
      .cast(n.dtype("dtype", n.input(0)->dtype()));
}

/// How many of each row's ascending `bounds`, the last aside, do not exceed each of its `values`.
Term bisect(const Term& bounds, const Term& values) {
  const Term last = bounds.size(1) - 1;
  const auto halve = [&](Iteration& step) {
    const Term& low = step.carried[0];
    const Term half = (step.carried[1] + 1) / 2;
    const Term middle = low + half;
    const Term passed = bounds.with(GatherElements{1}, {middle - 1}) <= values;
    const Term left = step.carried[1] - half;
    step.goes_on = 0 < left;
    return LoopValues{{select(passed, middle, low), left}};
  };
  const Term zeros = last.like(0).expand({values.shape()});
  return add_loop(bounds.graph(), nullptr, 0 < last, {zeros, last}, halve).carried[0];
}

Node* multinomial(NodeImporter& n) {
  check(n.term(0).rank() == 2, "the input must have 2 axes, but has {}", n.term(0).rank());
  const Term chances = n.term(0).cast(DType::float64).with(Softmax{});
  const Term bounds = chances.with(CumSum{}, {chances.list({1})});
  const Term shape = chances.list({chances.size(0), n.integer("sample_size", 1)});
  const Term draws = uniform(n, shape, DType::float64) * bounds.slice(1, -1, bounds.size(1));
  return bisect(bounds, draws).cast(n.dtype("dtype", DType::int32));
}

Node* dropout(NodeImporter& n) {
  n.ignore("ratio");
  check_supported(n.flag("is_test", n.opset() >= 7),
                  "training mode is not supported before opset 7");
  const Term x = n.term(0);
  const Term ratio = n.number(1, DType::float32, 0.5);
  const Term training = n.number(2, DType::boolean, 0);
  std::optional<double> seed;
  if (n.has("seed")) seed = static_cast<double>(n.integer("seed"));
  Term y = x;
  Term kept = training.like(1).expand({x.shape()});
  if (!training->is_constant() || to_integers(training->fact.constant)[0] != 0) {
    const Term drawn = ratio <= uniform(n, x.shape(), DType::float32, seed);
    const Term scaled = x.widened() / (1 - ratio.cast(x.widened().dtype()));
    y = choose(training, select(drawn, scaled, 0).cast(x.dtype()), x);
    kept = choose(training, drawn, kept);
  }
  if (n.wants_output(1)) n.set_output(1, kept.cast(n.opset() < 10 ? x.dtype() : DType::boolean));
  return y;
}

}  // namespace

void add_random_importers(ImporterTable& table) {
  table.insert({
      {"Bernoulli", {bernoulli}},
      {"Dropout", {dropout, 6}},
      {"Multinomial", {multinomial}},
      {"RandomNormal", drawn(normal, false)},
      {"RandomNormalLike", drawn(normal, true)},
      {"RandomUniform", drawn(between, false)},
      {"RandomUniformLike", drawn(between, true)},
  });
}

}  // namespace tilecast::onnx
