// Importers of the losses, and of the rarer normalisations and reductions.
#include "onnx/node_importer.h"
#include "ops/determinant.h"
#include "ops/indexing.h"
#include "ops/normalize.h"
#include "ops/reduce.h"
#include "ops/unfold.h"

namespace tilecast::onnx {
namespace {

/// Computes in float32 at least, and rounds once.
Importer widening(Term (*compute)(NodeImporter&, const Term&)) {
  return {[compute](NodeImporter& n) -> Node* {
    return compute(n, n.term(0).widened()).cast(n.input(0)->dtype());
  }};
}

Term likelihood_loss(NodeImporter& n, const Term& logarithms) {
  const Term labels = n.term(1).cast(DType::int64);
  const Term counts = n.has("ignore_index")
                          ? equal(equal(labels, n.integer("ignore_index")), 0)
                          : labels.like(1).cast(DType::boolean).expand({labels.shape()});
  const Term classes = select(counts, labels, 0);
  const Term picked = logarithms.with(GatherElements{1, false}, {classes.unsqueeze({1})})
                          .reshape({logarithms.size(0), logarithms.shape(2)});
  const Term weights = n.optional_input(2) != nullptr
                           ? n.term(2).cast(picked.dtype()).gather(0, classes)
                           : picked.like(1);
  const Term losses = select(counts, picked.apply(Fn::neg) * weights, 0);
  const int reduction = n.choice("reduction", {"mean", "sum", "none"});
  if (reduction == 2) return losses;
  const Term sum = losses.with(Reduce{});
  return reduction == 1 ? sum : sum / select(counts, weights, 0).with(Reduce{});
}

Term cross_entropy_loss(NodeImporter& n, const Term& scores) {
  const Term logarithms = scores.with(Softmax{1, true});
  n.set_output(1, logarithms.cast(n.input(0)->dtype()));
  return likelihood_loss(n, logarithms);
}

Term local_response_norm(NodeImporter& n, const Term& x) {
  const int64_t size = n.integer("size");
  check(size > 0, "size is {}, but must be positive", size);
  const Term sums = (x * x)
                        .pad(1, (size - 1) / 2, size / 2)
                        .with(Unfold{.axis = 1, .size = size})
                        .sum({-1})
                        .squeeze({-1});
  const Term base = sums * (n.real("alpha", 1e-4F) / static_cast<double>(size)) + n.real("bias", 1);
  const double beta = n.real("beta", 0.75);
  // The usual exponent needs only square roots.
  const Term root = base.apply(Fn::sqrt);
  return x / (beta == 0.75 ? root * root.apply(Fn::sqrt) : power(base, beta));
}

Term lp_norm(NodeImporter& n, const Term& x) {
  const int64_t p = n.integer("p", 2);
  check(p == 1 || p == 2, "p is {}, but must be 1 or 2", p);
  const Dims axes{n.integer("axis", -1)};
  const Term norm = p == 1 ? x.apply(Fn::abs).sum(axes) : (x * x).sum(axes).apply(Fn::sqrt);
  return x / select(equal(norm, 0), norm.like(1), norm);
}

Term mean_variance_norm(NodeImporter& n, const Term& x) {
  Dims axes = n.has("axes") ? n.dims("axes") : Dims{0, 2, 3};
  if (axes.empty()) axes = iota(x.rank());
  const Term centred = x - x.mean(axes);
  return centred / ((centred * centred).mean(axes).apply(Fn::sqrt) + n.real("epsilon", 1e-9F));
}

Term hardmax(NodeImporter& n, const Term& given) {
  const bool flattens = n.opset() < 13;
  int axis = normalize_axis(n.integer("axis", flattens ? 1 : -1), given.rank());
  const Term x = flattens ? given.reshape({given.numel(0, axis), given.numel(axis)}) : given;
  if (flattens) axis = 1;
  const Term positions = x.size(axis).iota().unsqueeze(axes_from(1, x.rank() - axis));
  return equal(positions, x.with(ArgExtreme{axis, true, true})).reshape({given.shape()});
}

Term determinant(NodeImporter& /*n*/, const Term& x) {
  return x.cast(DType::float64).with(Determinant{});
}

}  // namespace

void add_statistics_importers(ImporterTable& table) {
  table.insert({
      {"Det", widening(determinant)},
      {"Hardmax", widening(hardmax)},
      {"LRN", widening(local_response_norm)},
      {"LpNormalization", widening(lp_norm)},
      {"MeanVarianceNormalization", widening(mean_variance_norm)},
      {"NegativeLogLikelihoodLoss", widening(likelihood_loss)},
      {"SoftmaxCrossEntropyLoss", widening(cross_entropy_loss)},
  });
}

}  // namespace tilecast::onnx
