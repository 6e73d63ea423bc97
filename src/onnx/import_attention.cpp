// The importers of Attention and RotaryEmbedding.
#include "onnx/import_attention.h"

#include "ops/assemble.h"

namespace tilecast::onnx {
namespace {

Node* heads_of(NodeImporter& n, int index, std::string_view attribute) {
  n.ignore(attribute);
  Node* x = n.input(index);
  return split_heads(n, x, x->shape().size() == 3 ? n.integer(attribute) : 0);
}

/// Keys beyond the mask's last column are masked.
void apply_mask(NodeImporter& n, Scores& scores, Node* mask, Node* k) {
  const bool flags = mask->dtype() == DType::boolean;
  if (!flags && !is_floating(mask->dtype())) mask = n.cast(mask, DType::float32);
  if (!mask->shape().empty() && mask->shape().back() != k->shape()[2]) {
    Node* missing = n.apply(Fn::sub, {n.size(k, 2), n.size(mask, -1)});
    Node* after = n.reshape(n.apply(Fn::max, {missing, n.scalar(0, DType::int64)}), {1});
    mask = n.add(Pad{}, {mask, n.add(Concat{}, {n.list({0}), after}),
                         n.scalar(flags ? 0 : Scores::kMasked, mask->dtype()), n.list({-1})});
  }
  if (flags) {
    scores.keep_flagged(mask);
  } else {
    scores.add(mask);
  }
}

/// The masks that follow from the positions of queries and keys.
void apply_positions(NodeImporter& n, Scores& scores, Node* q) {
  Node* past = n.optional_input(4);
  Node* first = past != nullptr ? n.size(past, 2) : n.scalar(0, DType::int64);
  if (Node* lengths = n.optional_input(6)) {
    check(past == nullptr, "nonpad_kv_seqlen may not be given with a past key and value");
    scores.keep_between(nullptr, lengths);
    first = n.apply(Fn::sub, {lengths, n.size(q, 2)});
  }
  const int64_t left = n.integer("left_window_size", -1);
  const int64_t right = n.integer("right_window_size", -1);
  check(left >= -1 && right >= -1, "the window sizes are {} and {}, but must be at least -1", left,
        right);
  scores.keep_window(first, left, n.flag("is_causal") ? 0 : right);
}

Node* attention(NodeImporter& n) {
  check((n.optional_input(4) == nullptr) == (n.optional_input(5) == nullptr),
        "the past key and the past value must be given together");
  Node* q = heads_of(n, 0, "q_num_heads");
  Node* k = after_past(n, n.optional_input(4), heads_of(n, 1, "kv_num_heads"));
  Node* v = after_past(n, n.optional_input(5), heads_of(n, 2, "kv_num_heads"));
  if (n.wants_output(1)) n.set_output(1, k);
  if (n.wants_output(2)) n.set_output(2, v);
  // A softmax that may be narrower than float32 is float32 all the same.
  const bool wide =
      q->dtype() == DType::float64 || dtype_of(n.integer("softmax_precision", 1)) == DType::float64;
  n.ignore("softmax_precision");
  const int64_t shown = n.integer("qk_matmul_output_mode", 0);
  check(0 <= shown && shown <= 3, "qk_matmul_output_mode is {}, but must be from 0 to 3", shown);

  check_supported(n.real("scale", 1) != 0, "a scale of 0 is not supported");
  Scores scores(n, q, k, n.real("scale", 0));
  const auto weights = [&] { return scores.weights(wide ? DType::float64 : DType::float32); };
  const auto show = [&](int64_t mode) {
    if (!n.wants_output(3) || mode != shown) return;
    n.set_output(3, n.cast(mode == 3 ? weights() : scores.matrix(), q->dtype()));
  };
  show(0);
  scores.soft_cap(n.real("softcap", 0));
  show(1);
  if (Node* mask = n.optional_input(3)) apply_mask(n, scores, mask, k);
  apply_positions(n, scores, q);
  show(2);
  show(3);
  Node* y = wide ? scores.weigh(weights(), v) : scores.attend(v);
  return n.input(0)->rank() == 4 ? y : merge_heads(n, y);
}

Node* rotary_embedding(NodeImporter& n) {
  Node* x = heads_of(n, 0, "num_heads");
  const int64_t given = n.integer("rotary_embedding_dim", 0);
  const Dim channels = given != 0 ? given : x->shape()[3];
  const Shape& table = n.input(1)->shape();
  check(!table.empty() && !differ(table.back() * 2, channels),
        "{} channels are to be turned, but the cosines have shape {}", channels, table);
  Node* positions = n.optional_input(3);
  const bool interleaved = n.flag("interleaved");
  Node* y = positions != nullptr ? rotate_at(n, x, positions, n.input(1), n.input(2), interleaved)
                                 : rotate(n, x, n.input(1), n.input(2), interleaved);
  return n.input(0)->rank() == 4 ? y : merge_heads(n, y);
}

}  // namespace

void add_attention_importers(ImporterTable& table) {
  table.insert({{"Attention", {attention, 23}}, {"RotaryEmbedding", {rotary_embedding, 23}}});
}

}  // namespace tilecast::onnx
