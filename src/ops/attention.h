// Attention: softmax(score(Q K)) V, without the matrix of scores.
#pragma once

#include "kernels/attention.h"
#include "layout/axes.h"
#include "ops/op.h"

namespace tilecast {

/// Inputs: Q [batch..., queries, depth], K [batch..., depth, keys], V [batch..., keys, width], and
/// those of `score` from its second on. All broadcast as they would in the separate operators.
struct Attention {
  static constexpr std::string_view kName = "Attention";
  static constexpr bool kFloat32 = true;
  static constexpr int kOwnInputs = 3;

  /// What becomes of a product of Q and K, its input 0, before the softmax: scaling and masks.
  Expr score = Expr::input(0, DType::float32);
  AttentionGuard guard = AttentionGuard::none;
  /// Whether K and V may have fewer heads, on the last batch axis, each serving a run of Q's.
  bool groups_heads = false;

  void attributes(Attributes& visit) {
    visit("score", score);
    visit("guard", guard, AttentionGuard::nan_rows);
    visit("groups_heads", groups_heads);
  }
  void infer(Inference& in) const;
  Operand prepare(Call& call) const;
  /// Masks and biases are read a row of keys at a time.
  static Dims wish(int input, int rank, const Dims& /*order*/) {
    return input >= kOwnInputs ? iota(rank) : Dims{};
  }
  static int whole_axes(const Inference& /*in*/, int input) {
    return input == 1 || input == 2 ? 2 : 1;
  }
};

}  // namespace tilecast
