// The parts from which every importer of attention and of rotary embeddings is put together.
#include <algorithm>
#include <cmath>

#include "base/visit_dtype.h"
#include "expr/formulas.h"
#include "onnx/import_attention.h"
#include "ops/assemble.h"
#include "ops/attention.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "tensor/values.h"

namespace tilecast::onnx {
namespace {

constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

/// Keeps the first `kept` axes of `x`, and gives the rest these sizes.
Node* reshape_after(Builder& b, Node* x, int kept, const Shape& sizes) {
  const Shape shape = Shape::filled(kept, 0) + sizes;
  return b.add(Reshape{.zero_copies = true}, {x, b.list({shape.begin(), shape.end()})});
}

/// A size for a reshape. A number serves an empty tensor too, which -1 does not.
Dim or_the_rest(Dim size) { return size.evaluable() ? size : -1; }

Expr at_most(const Expr& a, const Expr& b) { return Expr::apply(Fn::less_equal, {a, b}); }

}  // namespace

Node* split_heads(Builder& b, Node* x, Dim heads) {
  if (x->shape().size() == 4) return x;
  check(x->rank() == 3, "\"{}\" must have 3 or 4 axes, but has {}", x->fact.name, x->rank());
  const Dim width = x->shape()[2];
  check(!below(heads, 1) && !differ(width / heads * heads, width),
        "the {} channels of \"{}\" cannot be split into {} heads", width, x->fact.name, heads);
  return b.transpose(reshape_after(b, x, 2, {heads, or_the_rest(width / heads)}), {0, 2, 1, 3});
}

Node* merge_heads(Builder& b, Node* x) {
  const Dim width = or_the_rest(x->shape()[1] * x->shape()[3]);
  return reshape_after(b, b.transpose(x, {0, 2, 1, 3}), 2, {width});
}

Node* after_past(Builder& b, Node* past, Node* x) {
  return past == nullptr ? x : b.add(Concat{-2}, {past, x});
}

Node* rotate(Builder& b, Node* x, Node* cos, Node* sin, bool interleaved) {
  check(cos->shape().size() == 3 && may_be_equal(cos->shape(), sin->shape()),
        "the cosines {} and the sines {} must both be [batch, length, pairs]", cos->shape(),
        sin->shape());
  const Dim pairs = cos->shape()[2];
  const Dim depth = x->shape()[3];
  if (!pairs.evaluable()) throw Undecided();
  check(!below(depth, pairs * 2), "there are {} angles, but a head has only {} channels", pairs,
        depth);
  // The two channels of a pair get an axis, along which a view can swap them.
  const int64_t axis = interleaved ? 4 : 3;
  const bool whole = depth == pairs * 2;
  Node* both = reshape_after(b, whole ? x : b.slice(x, 3, 0, pairs * 2), 3,
                             interleaved ? Shape{pairs, 2} : Shape{2, pairs});
  Node* swapped = b.add(Slice{}, {both, b.list({1}), b.list({-3}), b.list({axis}), b.list({-1})});
  const auto spread = [&](Node* table) {
    return b.add(Unsqueeze{}, {b.cast(table, x->dtype()), b.list({1, axis})});
  };
  Node* signs = b.constant(
      from_doubles(std::array{-1.0, 1.0}, interleaved ? Dims{2} : Dims{2, 1}, x->dtype()));
  Node* turned =
      b.map({both, spread(cos), swapped, signs, spread(sin)}, [&](std::span<const Expr> in) {
        const auto wide = [&](int i) { return in[i].cast(compute_dtype(x->dtype())); };
        return (wide(0) * wide(1) + wide(2) * wide(3) * wide(4)).cast(x->dtype());
      });
  turned = reshape_after(b, turned, 3, {pairs * 2});
  return whole ? turned : b.add(Concat{3}, {turned, b.slice(x, 3, pairs * 2, kEnd)});
}

Node* rotate_at(Builder& b, Node* x, Node* positions, Node* cos, Node* sin, bool interleaved) {
  const auto rows = [&](Node* table) { return b.add(Gather{.wraps = false}, {table, positions}); };
  return rotate(b, x, rows(cos), rows(sin), interleaved);
}

Scores::Scores(Builder& b, Node* q, Node* k, double scale)
    : b_(b),
      result_dtype_(q->dtype()),
      dtype_(compute_dtype(q->dtype())),
      q_(b.cast(q, dtype_)),
      k_(b.cast(k, dtype_)),
      score_(Expr::input(0, dtype_)) {
  check(is_floating(q->dtype()) && k->dtype() == q->dtype(),
        "the queries are {} and the keys {}, but both must be the same floating type", q->dtype(),
        k->dtype());
  check(k->shape().size() == 4, "the keys must have 4 axes, but have {}", k->rank());
  if (const Dim depth = q->shape()[3]; scale != 0 || depth.known()) {
    score_ = score_ * (scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(depth.value())));
  } else {
    score_ = score_ / operand(b.apply(Fn::sqrt, {b.cast(b.size(q, 3), dtype_)}));
  }
}

Expr Scores::operand(Node* node) {
  operands_.push_back(node);
  return Expr::input(count(operands_), node->dtype());
}

Expr Scores::key() {
  if (!key_) key_ = operand(b_.cast(b_.positions(k_, 2), DType::int32));
  return *key_;
}

Node* Scores::per_sequence(Node* values) {
  return b_.reshape(b_.cast(values, DType::int32), {-1, 1, 1, 1});
}

void Scores::keep(const Expr& kept, double penalty) {
  score_ = score_ + select(kept, score_.like(0), score_.like(penalty));
}

void Scores::soft_cap(double cap) {
  if (cap > 0) score_ = Expr::apply(Fn::tanh, {score_ / score_.like(cap)}) * cap;
}

void Scores::add(Node* bias) { score_ = score_ + operand(bias).cast(dtype_); }

void Scores::keep_flagged(Node* flags, double penalty) {
  keep(operand(flags).cast(DType::boolean), penalty);
}

void Scores::keep_between(Node* starts, Node* ends, double penalty) {
  Expr kept = less(key(), operand(per_sequence(ends)));
  if (starts != nullptr) {
    kept = Expr::apply(Fn::bit_and, {kept, at_most(operand(per_sequence(starts)), key())});
  }
  keep(kept, penalty);
}

void Scores::keep_window(Node* first, int64_t left, int64_t right) {
  if (left < 0 && right < 0) return;
  Node* rows = b_.reshape(b_.cast(b_.positions(q_, 2), DType::int32), {-1, 1});
  const Expr query = operand(b_.apply(Fn::add, {per_sequence(first), rows}));
  const auto within = [&](const Expr& a, const Expr& b, int64_t bound) {
    const int64_t most = std::min<int64_t>(bound, std::numeric_limits<int32_t>::max());
    if (bound == 0) keep(at_most(a, b), kMasked);
    if (bound > 0) keep(at_most(a - b, Expr::integer(DType::int32, most)), kMasked);
  };
  within(query, key(), left);
  within(key(), query, right);
}

Node* Scores::repeat_heads(Node* x) {
  if (x->shape()[1] == q_->shape()[1]) return x;
  Node* group = b_.apply(Fn::div, {b_.size(q_, 1), b_.size(x, 1)});
  return b_.add(Gather{1}, {x, b_.apply(Fn::div, {b_.positions(q_, 1), group})});
}

Node* Scores::matrix() {
  std::vector<Node*> inputs{b_.add(MatMul{}, {q_, b_.transpose(repeat_heads(k_), {0, 1, 3, 2})})};
  inputs.append_range(operands_);
  return b_.add(Elementwise{score_}, inputs);
}

Node* Scores::weights(DType dtype, Node* sink) {
  const auto across_keys = [&](Reduction reduction, Node* x) {
    return b_.add(Reduce{reduction, true}, {x, b_.list({-1})});
  };
  Node* scores = b_.cast(matrix(), dtype);
  sink = sink != nullptr ? b_.cast(sink, dtype) : b_.scalar(kMasked, dtype);
  Node* top = b_.map({across_keys(Reduction::max, scores), sink}, [](std::span<const Expr> in) {
    const Expr most = max(in[0], in[1]);
    return select(equal(most, most.like(kMasked)), most.like(0), most);
  });
  const auto power = [&](Node* x) { return b_.apply(Fn::exp, {b_.apply(Fn::sub, {x, top})}); };
  Node* powers = power(scores);
  Node* sum = b_.apply(Fn::add, {across_keys(Reduction::sum, powers), power(sink)});
  return b_.map({powers, sum}, [](std::span<const Expr> in) {
    return select(equal(in[1], in[1].like(0)), in[0], in[0] / in[1]);
  });
}

Node* Scores::weigh(Node* weights, Node* v) {
  Node* y = b_.add(MatMul{}, {b_.cast(weights, dtype_), repeat_heads(b_.cast(v, dtype_))});
  return b_.cast(y, result_dtype_);
}

Node* Scores::attend(Node* v) {
  if (dtype_ == DType::float64) return weigh(weights(dtype_), v);
  std::vector<Node*> inputs{q_, b_.transpose(k_, {0, 1, 3, 2}), b_.cast(v, dtype_)};
  inputs.append_range(operands_);
  return b_.cast(b_.add(Attention{score_, AttentionGuard::masked_rows, true}, inputs),
                 result_dtype_);
}

}  // namespace tilecast::onnx
