// Importers of reductions, running sums and products, and TopK.
#include "base/visit_dtype.h"
#include "onnx/node_importer.h"
#include "ops/indexing.h"
#include "ops/reduce.h"
#include "ops/sort.h"

namespace tilecast::onnx {
namespace {

Node* reduce(NodeImporter& n, Node* x, Reduction reduction, bool averages = false,
             bool keeps_axes = false) {
  const Reduce op{reduction, n.flag("keepdims", true) || keeps_axes, averages,
                  !n.flag("noop_with_empty_axes")};
  Node* axes = n.list_operand("axes", 1);
  return axes != nullptr ? n.add(op, {x, axes}) : n.add(op, {x});
}

Importer reducing(Reduction reduction, bool averages = false) {
  return {[=](NodeImporter& n) { return reduce(n, n.input(0), reduction, averages); }};
}

/// after(sum(before(x))), rounded once. Fn::mul stands for the square, and Fn::input for nothing.
Importer sum_between(Fn before, Fn after) {
  return {[=](NodeImporter& n) {
    const DType dtype = n.input(0)->dtype();
    Node* x = n.cast(n.input(0), is_floating(dtype) || after == Fn::input ? compute_dtype(dtype)
                                                                          : DType::float64);
    if (before != Fn::input) x = n.apply(before, std::vector(info(before).arity, x));
    x = reduce(n, x, Reduction::sum);
    return n.cast(after != Fn::input ? n.apply(after, {x}) : x, dtype);
  }};
}

Importer arg_extreme(bool largest) {
  return {[=](NodeImporter& n) {
    return n.add(ArgExtreme{n.integer("axis", 0), largest, n.flag("keepdims", true),
                            n.flag("select_last_index")},
                 {n.input(0)});
  }};
}

Importer global_pool(Reduction reduction, bool averages) {
  return {[=](NodeImporter& n) {
    const Term axes = n.term(0).shape(2).numel().iota() + 2;
    return n.add(Reduce{reduction, true, averages, false}, {n.input(0), axes});
  }};
}

/// The largest element is taken out first, unless it is infinite.
Node* log_sum_exp(NodeImporter& n) {
  const DType dtype = n.input(0)->dtype();
  const Term x = is_floating(dtype) ? n.term(0).widened() : n.term(0).cast(DType::float64);
  const Term top = n.term(reduce(n, x, Reduction::max, false, true));
  const Term shift = select(equal(top - top, 0), top, 0);
  const Term sum = n.term(reduce(n, (x - shift).apply(Fn::exp), Reduction::sum, false, true));
  const Term y = (sum.apply(Fn::log) + shift).cast(dtype);
  return n.flag("keepdims", true) ? y : n.term(reduce(n, y, Reduction::max));
}

Importer running(Running how) {
  return {[how](NodeImporter& n) {
    return n.add(CumSum{n.flag("exclusive"), n.flag("reverse"), how}, {n.input(0), n.input(1)});
  }};
}

Node* log_cum_sum_exp(NodeImporter& n) {
  return n.add(CumSum{.running = Running::log_sum_exp},
               {n.input(0), n.list({n.integer("axis", 0)})});
}

Node* top_k(NodeImporter& n) {
  n.ignore("sorted");  // Without it any order is right.
  const int64_t axis = n.integer("axis", -1);
  Node* k = n.opset() < 10 ? n.list({n.integer("k")}) : n.input(1);
  Node* positions = n.add(ArgSort{axis, n.flag("largest", true)}, {n.input(0), k});
  if (n.wants_output(1)) n.set_output(1, positions);
  return n.add(GatherElements{axis}, {n.input(0), positions});
}

}  // namespace

void add_reduction_importers(ImporterTable& table) {
  table.insert({
      {"ArgMax", arg_extreme(true)},
      {"ArgMin", arg_extreme(false)},
      {"CumProd", running(Running::product)},
      {"CumSum", running(Running::sum)},
      {"GlobalAveragePool", global_pool(Reduction::sum, true)},
      {"GlobalMaxPool", global_pool(Reduction::max, false)},
      {"LogCumSumExp", {log_cum_sum_exp}},
      {"ReduceL1", sum_between(Fn::abs, Fn::input)},
      {"ReduceL2", sum_between(Fn::mul, Fn::sqrt)},
      {"ReduceLogSum", sum_between(Fn::input, Fn::log)},
      {"ReduceLogSumExp", {log_sum_exp}},
      {"ReduceMax", reducing(Reduction::max)},
      {"ReduceMean", reducing(Reduction::sum, true)},
      {"ReduceMin", reducing(Reduction::min)},
      {"ReduceProd", reducing(Reduction::product)},
      {"ReduceSum", reducing(Reduction::sum)},
      {"ReduceSumSquare", sum_between(Fn::mul, Fn::input)},
      {"TopK", {top_k}},
  });
}

}  // namespace tilecast::onnx
