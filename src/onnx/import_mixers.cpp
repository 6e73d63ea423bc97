// Importers of the rarer layers that mix tokens or experts.
#include "graph/loop.h"
#include "onnx/node_importer.h"
#include "ops/matmul.h"
#include "ops/normalize.h"
#include "ops/reduce.h"
#include "ops/sort.h"
#include "ops/wide_conv.h"

namespace tilecast::onnx {
namespace {

Node* causal_conv(NodeImporter& n) {
  const Term x = n.term(0);
  const Term w = n.term(1);
  check(x.rank() == 3 && w.rank() == 3, "the input and the weights must have 3 axes");
  const int64_t dilation = n.integer("dilation", 1);
  const Term history = (w.size(2) - 1) * dilation;
  const Term all = n.optional_input(3) != nullptr
                       ? concat({n.term(3).reshape({x.shape(0, 2), history}), x}, 2)
                       : x.pad(2, history, 0);
  n.set_output(1, all.slice(2, x.size(2), all.size(2)));
  const Dim channels = w->shape()[0];
  check_supported(channels.known(), "the number of channels must be fixed");
  // One more window than is wanted, so that there is one even for no steps.
  const Op conv = conv_for(x.dtype(), {.dilations = {dilation}, .pads = {0, 1}}, channels.value());
  Term y = all.widened().with(conv, {w.widened()});
  if (n.optional_input(2) != nullptr) y = y + n.term(2).widened().reshape({w.size(0), 1});
  if (n.choice("activation", {"none", "silu", "swish"}) > 0) y = y.apply(Fn::silu);
  return y.slice(2, 0, x.size(2)).cast(x.dtype());
}

/// Every value is [batch, key heads, value heads to each, rows, columns] at one step.
Node* linear_attention(NodeImporter& n) {
  n.ignore("chunk_size");
  const int rule = n.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  const int64_t query_heads = n.integer("q_num_heads");
  const int64_t heads = n.integer("kv_num_heads");
  const int64_t value_heads = n.integer("v_num_heads", 0) != 0 ? n.integer("v_num_heads") : heads;
  check(heads > 0 && query_heads > 0 && value_heads > 0 && query_heads % heads == 0 &&
            value_heads % heads == 0 && (value_heads == heads || query_heads == heads),
        "{} query and {} value heads do not fit {} key heads", query_heads, value_heads, heads);
  const int64_t shared = value_heads / heads;
  const Term steps = n.term(0).size(1);
  const Term batch = n.term(0).size(0);
  const Term depth = n.term(1).size(2) / heads;
  const Term width = n.term(2).size(2) / value_heads;
  const auto wide = [&](int input) { return n.term(input).cast(DType::float32); };
  const Term scale = n.real("scale", 0) != 0 ? wide(0).like(n.real("scale", 0))
                                             : 1 / depth.cast(DType::float32).apply(Fn::sqrt);
  const Term first = n.optional_input(3) != nullptr
                         ? wide(3).reshape({batch, heads, shared, depth, width})
                         : scale.like(0).expand({batch, heads, shared, depth, width});
  const LoopValues last = add_loop(n.graph(), steps, nullptr, {first}, [&](Iteration& step) {
    const auto now = [&](int input) { return wide(input).gather(1, step.index); };
    const Term key = now(1).reshape({batch, heads, 1, depth, 1});
    Term value = now(2).reshape({batch, heads, shared, 1, width});
    Term state = step.carried[0];
    if (rule < 2) {
      const Term rows = n.term(4).size(2) / value_heads;
      state = state * now(4).apply(Fn::exp).reshape({batch, heads, shared, rows, 1});
    }
    if (rule % 2 == 0) {
      const Term rate = now(5).expand({1, value_heads}).reshape({batch, heads, shared, 1, 1});
      value = rate * (value - key.move_axis(3, 4).with(MatMul{}, {state}));
    }
    state = state + key * value;
    const Term query = now(0).reshape({batch, heads, 1, query_heads / heads, depth});
    return LoopValues{{state}, {query.with(MatMul{}, {state}) * scale, state}};
  });
  const DType kept = (n.optional_input(3) != nullptr ? n.input(3) : n.input(0))->dtype();
  n.set_output(1, last.carried[0].reshape({batch, value_heads, depth, width}).cast(kept));
  n.set_output(
      2,
      last.pieces[1].reshape({steps, batch, value_heads, depth, width}).move_axis(0, 1).cast(kept));
  return last.pieces[0]
      .reshape({steps, batch, width * query_heads * shared})
      .move_axis(0, 1)
      .cast(n.input(0)->dtype());
}

Node* flex_attention(NodeImporter& n) {
  const DType dtype = n.dtype("softmax_precision", n.term(0).widened().dtype());
  const Term q = n.term(0).widened();
  const Term k = n.term(1).widened();
  check(q.rank() == 4 && k.rank() == 4 && n.term(2).rank() == 4, "the inputs must have 4 axes");
  // The query heads that share a key head count as more rows.
  const auto times = [&](const Term& a, const Term& b) {
    const Term rows = a.size(1) / k.size(1) * a.size(2);
    const Term y = a.reshape({a.size(0), k.size(1), rows, a.size(3)}).with(MatMul{}, {b});
    return y.reshape({a.shape(0, 3), b.size(3)});
  };
  const auto modified = [&](std::string_view name, const Term& x) {
    if (!n.has(name)) return x;
    const std::vector<Value> results = n.import_body(n.body(name), std::array{Value(x)}, {});
    check(results.size() == 1, "{} must have one output", name);
    return n.term(results[0]).reshape({x.shape()});
  };
  const Term scale =
      n.has("scale") ? q.like(n.real("scale", 0)) : 1 / q.size(3).cast(q.dtype()).apply(Fn::sqrt);
  const Term scores = modified("score_mod", (times(q, k.move_axis(2, 3)) * scale).cast(dtype));
  const Term weights = modified("prob_mod", scores.with(Softmax{}));
  return times(weights.cast(q.dtype()), n.term(2).widened()).cast(n.input(0)->dtype());
}

/// The rows are sorted by their group, so that each group is one product.
Node* grouped_matmul(NodeImporter& n) {
  const Term x = n.term(0);
  const Term w = n.flag("transB") ? n.term(1).transpose({0, 2, 1}) : n.term(1);
  const Term choices = n.term(2).size(1);
  const Term groups = n.term(2).cast(DType::int64).reshape({x.size(0) * choices});
  const Term order = groups.with(ArgSort{});
  const Term rows = x.gather(0, order / choices);
  const LoopValues all = add_loop(n.graph(), w.size(0), nullptr, {}, [&](Iteration& step) {
    const auto before = [&](const Term& group) {
      return (groups < group).cast(DType::int64).with(Reduce{});
    };
    const Term next = step.index + 1;
    const Term matrix = w.slice(0, step.index, next).squeeze({0}).widened();
    const Term own = rows.slice(0, before(step.index), before(next));
    return LoopValues{{}, {own.widened().with(MatMul{}, {matrix})}};
  });
  Term y = all.pieces[0].gather(0, order.with(ArgSort{}));
  if (n.optional_input(3) != nullptr) y = y + n.term(3).gather(0, groups).widened();
  return y.reshape({x.size(0), choices, w.size(2)}).cast(x.dtype());
}

}  // namespace

void add_mixer_importers(ImporterTable& table) {
  table.insert({
      {"CausalConvWithState", {causal_conv, 1, "the weights have a fixed number of channels"}},
      {"GroupedMatMul", {grouped_matmul}},
      {"LinearAttention", {linear_attention}},
      {"ai.onnx.preview.FlexAttention", {flex_attention}},
  });
}

}  // namespace tilecast::onnx
