// Attention: softmax(score(Q K)) V, without the matrix of scores.
#include "ops/attention.h"

#include "layout/axes.h"
#include "ops/attention_masks.h"
#include "ops/backend.h"
#include "ops/elementwise.h"

namespace tilecast {
namespace {

enum Input : std::uint8_t { kQ, kK, kV };

Shape batch_of(const Shape& shape) { return shape.slice(0, shape.size() - 2); }

/// The batch axes of K or V, as if each head were repeated for the heads of Q that it serves.
Shape served_batch(const Attention& op, const Inference& in, int input) {
  Shape batch = batch_of(in.shape(input));
  if (!op.groups_heads) return batch;
  const Shape queries = batch_of(in.shape(kQ));
  if (batch.empty() || queries.empty() || batch.back() == 0 ||
      differ(queries.back() / batch.back() * batch.back(), queries.back()) ||
      differ(batch.back(), batch_of(in.shape(kK)).back())) {
    fail(ErrorKind::value, "the heads of {} do not divide those of {}", in.describe(input),
         in.describe(kQ));
  }
  batch.back() = queries.back();
  return batch;
}

Shape broadcast_with(const Shape& shape, const Shape& other, const Inference& in, int input) {
  const std::optional<Shape> both = broadcast_shapes(shape, other);
  if (!both) {
    fail(ErrorKind::value, "{} does not broadcast against shape {}", in.describe(input), shape);
  }
  return *both;
}

/// The shape of the scores, with the batch axes of the result.
Shape score_shape(const Attention& op, const Inference& in) {
  for (const int input : {kQ, kK, kV}) {
    if (in.rank(input) < 2) fail(ErrorKind::value, "{} is no matrix", in.describe(input));
  }
  const auto from_end = [&](int input, int back) { return in.shape(input)[in.rank(input) - back]; };
  if (differ(from_end(kQ, 1), from_end(kK, 2))) {
    fail(ErrorKind::value, "the queries {} and the keys {} differ in depth", in.describe(kQ),
         in.describe(kK));
  }
  Shape scores = broadcast_with(batch_of(in.shape(kQ)), served_batch(op, in, kK), in, kK) +
                 Shape{from_end(kQ, 2), from_end(kK, 1)};
  for (int i = Attention::kOwnInputs; i < in.inputs(); ++i) {
    scores = broadcast_with(scores, in.shape(i), in, i);
  }
  if (differ(scores.back(), from_end(kV, 2))) {
    fail(ErrorKind::value, "there are {} keys, but the values are {}", scores.back(),
         in.describe(kV));
  }
  return broadcast_with(scores, served_batch(op, in, kV) + Shape{1, 1}, in, kV);
}

/// Heads lie side by side for each query, which is how the next projection reads them.
Dims heads_inside(int rank) {
  Dims order = iota(rank);
  if (rank >= 4) std::swap(order[rank - 3], order[rank - 2]);
  return order;
}

}  // namespace

void Attention::infer(Inference& in) const {
  in.expect_float32();
  in.expect_same_dtype(1, kOwnInputs);
  check_product_expr(score, in, kOwnInputs);
  Shape shape = score_shape(*this, in);
  shape.back() = in.shape(kV).back();
  in.set_shape(shape);
}

Operand Attention::prepare(Call& call) const {
  const Dims scores = numbers_of(score_shape(*this, call));
  const int rank = scores.size();
  const Dims batch = scores.slice(0, rank - 2);
  const int64_t depth = call[kQ].shape().back();
  const Operand out = call.allocate(heads_inside(rank));
  std::vector<Operand> extras(call.operands.begin() + kOwnInputs, call.operands.end());
  const Expr rest = hoist_shared_parts(score, scores, extras, call.schedule);
  std::vector<Operand> operands{out, call[kQ], call[kK], call[kV]};
  operands.append_range(extras);

  const int64_t kv_heads = groups_heads ? call[kK].shape()[call.rank(kK) - 3] : 0;
  const auto spread = [&](const Operand& operand, int64_t rows, int64_t columns, bool shared) {
    Dims shape = batch + Dims{rows, columns};
    if (!groups_heads) return operand.layout.broadcast_to(shape);
    const int heads = rank - 3;
    const int64_t group = shape[heads] / kv_heads;
    if (shared) shape[heads] = kv_heads;
    const Layout layout = operand.layout.broadcast_to(shape);
    if (shared) return layout.with_axis(heads + 1, group);
    return layout.sliced(heads, 0, kv_heads, group)
        .with_axis(heads + 1, group, layout.strides[heads]);
  };
  const int64_t queries = scores[rank - 2];
  const int64_t keys = scores.back();
  const int64_t width = out.shape().back();
  AttentionLayouts layouts{
      spread(out, queries, width, false), spread(call[kQ], queries, depth, false),
      spread(call[kK], depth, keys, true), spread(call[kV], keys, width, true)};
  for (const Operand& extra : extras) {
    layouts.extras.push_back(spread(extra, queries, keys, false));
  }
  call.schedule.launch(call.schedule.backend().attention(layouts, rest, guard, call.schedule),
                       operands);
  return out;
}

}  // namespace tilecast
