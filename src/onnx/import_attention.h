// The parts from which every importer of attention and of rotary embeddings is put together.
#pragma once

#include <limits>
#include <vector>

#include "onnx/node_importer.h"

namespace tilecast::onnx {

/// [batch, length, heads * depth] as [batch, heads, length, depth]. Four axes are that already.
Node* split_heads(Builder& b, Node* x, Dim heads);
/// The way back.
Node* merge_heads(Builder& b, Node* x);
/// `x` after `past` along the axis before the last, or `x` itself if `past` is null.
Node* after_past(Builder& b, Node* past, Node* x);

/// Turns pairs of channels of `x` [batch, heads, length, depth] by the angles whose cosines and
/// sines are [batch or 1, length, pairs]. Channels beyond the pairs stay as they are.
Node* rotate(Builder& b, Node* x, Node* cos, Node* sin, bool interleaved);
/// The same with tables of [positions, pairs], and each token's position as [batch or 1, length].
Node* rotate_at(Builder& b, Node* x, Node* positions, Node* cos, Node* sin, bool interleaved);

/// The scores of queries against keys, both [batch, heads, length, depth], as they take shape.
/// Every operand broadcasts against [batch, heads, queries, keys].
class Scores {
 public:
  static constexpr double kMasked = -std::numeric_limits<double>::infinity();

  /// The products times `scale`, or over the root of the depth if that is 0.
  Scores(Builder& b, Node* q, Node* k, double scale);

  /// Squeezes them between -`cap` and `cap`, unless that is 0.
  void soft_cap(double cap);
  void add(Node* bias);
  /// Adds `penalty` wherever `flags` is 0.
  void keep_flagged(Node* flags, double penalty = kMasked);
  /// Adds `penalty` to the keys from `ends` on, and before `starts` unless that is null. Both have
  /// one element for each sequence.
  void keep_between(Node* starts, Node* ends, double penalty = kMasked);
  /// Masks the keys that lie more than `left` before a query or `right` after it; a negative bound
  /// is none. `first` has the position of the first query, once or for each sequence.
  void keep_window(Node* first, int64_t left, int64_t right);

  /// The whole matrix as it stands, in float32 or float64.
  Node* matrix();
  /// Its softmax. `sink`, unless null, is the score of one more key, which has no value.
  Node* weights(DType dtype, Node* sink = nullptr);
  /// The values summed with such weights.
  Node* weigh(Node* weights, Node* v);
  /// The result of attention, which is 0 for a row that is all masked. It makes no matrix, unless
  /// it is float64.
  Node* attend(Node* v);

 private:
  Expr operand(Node* node);
  Expr key();
  Node* per_sequence(Node* values);
  Node* repeat_heads(Node* x);
  void keep(const Expr& kept, double penalty);

  Builder& b_;
  DType result_dtype_, dtype_;
  Node* q_;
  Node* k_;
  Expr score_;
  std::vector<Node*> operands_;  // Those of `score_` from its second on.
  std::optional<Expr> key_;
};

void add_microsoft_attention_importers(ImporterTable& table);

}  // namespace tilecast::onnx
