// Importers of ONNX Runtime's attention operators and of its rotary embedding.
#include "expr/formulas.h"
#include "onnx/import_attention.h"
#include "ops/assemble.h"
#include "ops/cache.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/normalize.h"
#include "ops/views.h"

namespace tilecast::onnx {
namespace {

struct Heads {
  Node* q;
  Node* k;
  Node* v;
};

Node* select_along(Builder& b, Node* x, int64_t axis, int index) {
  return b.add(Gather{axis}, {x, b.scalar(index, DType::int64)});
}

/// Three pieces of the last axis, of which the first two have these sizes.
std::array<Node*, 3> cut_in_three(Builder& b, Node* x, Dim first, Dim second) {
  if (!first.evaluable() || !second.evaluable()) throw Undecided();
  return {b.slice(x, -1, 0, first), b.slice(x, -1, first, first + second),
          b.slice(x, -1, first + second, std::numeric_limits<int64_t>::max())};
}

/// A mask of flags for each key or each pair; or a list of each sequence's end, and then perhaps of
/// each one's start.
void apply_padding(NodeImporter& n, Scores& scores, Node* mask, Node* q) {
  const double penalty = n.real("mask_filter_value", -10000);
  if (mask == nullptr) return;
  const int rank = mask->shape().size();
  check_supported(1 <= rank && rank <= 3, "a mask of {} axes is not supported", rank);
  if (rank > 1) {
    Node* axes = rank == 2 ? n.list({1, 2}) : n.list({1});
    scores.keep_flagged(n.add(Unsqueeze{}, {mask, axes}), penalty);
    return;
  }
  const Dim batch = q->shape()[0];
  const Dim size = mask->shape()[0];
  if (!batch.evaluable() || !size.evaluable()) throw Undecided();
  Node* has_starts = n.cast(n.list({equal(size, batch * 2)}), mask->dtype());
  Node* starts = n.apply(Fn::mul, {n.slice(mask, 0, size - batch, size), has_starts});
  scores.keep_between(starts, n.slice(mask, 0, 0, batch), penalty);
}

/// What Attention and MultiHeadAttention have in common. The keys include those of `past`.
Node* attend(NodeImporter& n, const Heads& heads, Node* past, Node* mask, Node* bias) {
  Scores scores(n, heads.q, heads.k, n.real("scale", 0));
  if (bias != nullptr) scores.add(bias);
  apply_padding(n, scores, mask, heads.q);
  if (n.flag("unidirectional")) {
    scores.keep_window(past != nullptr ? n.size(past, -2) : n.scalar(0, DType::int64), -1, 0);
  }
  return merge_heads(n, scores.attend(heads.v));
}

Node* projected_attention(NodeImporter& n) {
  check_supported(!n.flag("do_rotary") && !n.flag("past_present_share_buffer"),
                  "do_rotary and past_present_share_buffer are not supported");
  n.ignore("rotary_embedding_dim");
  Node* all = n.add(MatMul{}, {n.input(0), n.input(1)});
  if (Node* bias = n.optional_input(2)) all = n.apply(Fn::add, {all, bias});
  const Dim width = all->shape().back();
  const std::vector<int64_t> sizes = n.integers("qkv_hidden_sizes");
  check(sizes.empty() || (sizes.size() == 3 && !differ(Dim(sizes[0]) + sizes[1] + sizes[2], width)),
        "qkv_hidden_sizes must be three sizes that add up to the weights' {} columns", width);
  const auto [q, k, v] = sizes.empty() ? cut_in_three(n, all, width / 3, width / 3)
                                       : cut_in_three(n, all, sizes[0], sizes[1]);
  const auto split = [&](Node* x) { return split_heads(n, x, n.integer("num_heads")); };
  Heads heads{split(q), split(k), split(v)};
  Node* past = n.optional_input(4);
  if (past != nullptr || n.wants_output(1)) {
    const auto lifted = [&](Node* x) { return n.add(Unsqueeze{}, {x, n.list({0})}); };
    Node* present = after_past(n, past, n.add(Concat{0}, {lifted(heads.k), lifted(heads.v)}));
    if (n.wants_output(1)) n.set_output(1, present);
    heads = {heads.q, select_along(n, present, 0, 0), select_along(n, present, 0, 1)};
  }
  return attend(n, heads, past, n.optional_input(3), n.optional_input(5));
}

/// Q, K and V of MultiHeadAttention, from any of the forms in which they may come.
Heads unpack_heads(NodeImporter& n) {
  const auto unpack = [&](Node* packed, int index) {
    check(packed->shape().size() == 5,
          "\"{}\" must have 5 axes where later inputs are left out, but has {}", packed->fact.name,
          packed->rank());
    return n.transpose(select_along(n, packed, 3, index), {0, 2, 1, 3});
  };
  const int64_t heads = n.integer("num_heads");
  Node* q = n.input(0);
  Node* k = n.optional_input(1);
  if (k == nullptr) return {unpack(q, 0), unpack(q, 1), unpack(q, 2)};
  q = split_heads(n, q, heads);
  Node* v = n.optional_input(2);
  if (v == nullptr) return {q, unpack(k, 0), unpack(k, 1)};
  return {q, split_heads(n, k, heads), split_heads(n, v, heads)};
}

/// Keys and values that come split into heads are a cache, and have had their bias.
Heads biased_heads(NodeImporter& n, Node* bias) {
  check_supported(n.optional_input(2) != nullptr, "a bias for packed inputs is not supported");
  const Dim width = n.input(0)->shape().back();
  const std::array<Node*, 3> parts = cut_in_three(n, bias, width, width);
  const auto biased = [&](int index) {
    Node* x = n.input(index);
    if (x->shape().size() == 3) x = n.apply(Fn::add, {x, parts[index]});
    return split_heads(n, x, n.integer("num_heads"));
  };
  return {biased(0), biased(1), biased(2)};
}

Node* multi_head_attention(NodeImporter& n) {
  Node* bias = n.optional_input(3);
  Heads heads = bias != nullptr ? biased_heads(n, bias) : unpack_heads(n);
  heads.k = after_past(n, n.optional_input(6), heads.k);
  heads.v = after_past(n, n.optional_input(7), heads.v);
  if (n.wants_output(1)) n.set_output(1, heads.k);
  if (n.wants_output(2)) n.set_output(2, heads.v);
  return attend(n, heads, n.optional_input(6), n.optional_input(4), n.optional_input(5));
}

/// Q, K and V of GroupQueryAttention, which may come as one, each normalised if it has a weight.
Heads grouped_heads(NodeImporter& n) {
  const int64_t q_heads = n.integer("num_heads");
  const int64_t kv_heads = n.integer("kv_num_heads");
  check(q_heads > 0 && kv_heads > 0, "there must be at least one head");
  std::array<Node*, 3> parts{n.input(0), n.optional_input(1), nullptr};
  if (parts[1] != nullptr) {
    parts[2] = n.input(2);
  } else {
    const Dim depth = parts[0]->shape().back() / (Dim(kv_heads) * 2 + q_heads);
    parts = cut_in_three(n, parts[0], depth * q_heads, depth * kv_heads);
  }
  const double usual = n.real("qk_norm_epsilon", 1e-6F);
  const auto normalized = [&](Node* x, int index, std::string_view attribute) {
    const Normalize norm{-1, n.real(attribute, usual), false};
    Node* weight = n.optional_input(index);
    return weight != nullptr ? n.add(norm, {x, weight}) : x;
  };
  return {normalized(split_heads(n, parts[0], q_heads), 14, "q_norm_epsilon"),
          normalized(split_heads(n, parts[1], kv_heads), 15, "k_norm_epsilon"),
          split_heads(n, parts[2], kv_heads)};
}

/// The score of the key without a value, for each head. Null if there is none.
Node* sink_of(NodeImporter& n) {
  const bool smooth = n.integer("smooth_softmax", 0) == 1;
  if (Node* sinks = n.optional_input(11)) return n.reshape(sinks, {-1, 1, 1});
  return smooth ? n.scalar(0, DType::float32) : nullptr;
}

/// Each sequence has a length of its own, and its new tokens end there. In a first prompt that is
/// padded on the right, they start at 0.
Node* group_query_attention(NodeImporter& n) {
  n.choice("k_quant_type", {"NONE"});
  n.choice("v_quant_type", {"NONE"});
  n.ignore("kv_cache_bit_width");
  check_supported(!n.flag("sliding_window_cache") && !n.flag("qk_output"),
                  "sliding_window_cache and qk_output are not supported");
  auto [q, k, v] = grouped_heads(n);
  Node* lengths = n.map({n.reshape(n.input(5), {-1, 1})},
                        [](std::span<const Expr> in) { return in[0].cast(DType::int64) + 1; });
  Node* first = n.map({lengths, n.size(q, 2)},
                      [](std::span<const Expr> in) { return max(in[0] - in[1], in[0].like(0)); });
  Node* places = n.apply(Fn::add, {first, n.positions(q, 2)});
  const bool interleaved = n.flag("rotary_interleaved");
  const std::array rotary{n.optional_input(7), n.optional_input(8), n.optional_input(9)};
  if (n.flag("do_rotary")) {
    for (Node** x : {&q, &k}) {
      *x = rotate_at(n, *x, rotary[2] != nullptr ? rotary[2] : places, n.input(7), n.input(8),
                     interleaved);
    }
  }
  Node* total = n.reshape(n.cast(n.input(6), DType::int64), {1});
  const auto cached = [&](Node* x, int index) {
    if (Node* past = n.optional_input(2 + index)) x = n.add(WriteCache{}, {past, x, places, total});
    if (n.wants_output(index)) n.set_output(index, x);
    return n.add(Slice{}, {x, n.list({0}), total, n.list({2})});
  };
  k = cached(k, 1);
  v = cached(v, 2);

  Scores scores(n, q, k, n.real("scale", 0));
  scores.soft_cap(n.real("softcap", 0));
  if (Node* bias = n.optional_input(10)) scores.add(bias);
  scores.keep_between(nullptr, lengths);
  const int64_t window = n.integer("local_window_size", -1);
  check(window == -1 || window > 0, "local_window_size is {}, but must be -1 or positive", window);
  scores.keep_window(first, window - 1, n.flag("causal", true) ? 0 : -1);
  Node* sink = sink_of(n);
  return merge_heads(n, sink != nullptr ? scores.weigh(scores.weights(DType::float32, sink), v)
                                        : scores.attend(v));
}

Node* microsoft_rotary(NodeImporter& n) {
  check_supported(!n.flag("is_packed_batching") && n.real("scale", 1) == 1,
                  "is_packed_batching and a scale are not supported");
  Node* x = n.input(0);
  const Shape& table = n.input(2)->shape();
  const int64_t channels = n.integer("rotary_embedding_dim", 0);
  check(table.size() == 2 && (channels == 0 || !differ(table[1] * 2, channels)),
        "the cosines have shape {}, but must be [positions, half the channels that turn]", table);
  const int64_t given = n.integer("num_heads", 0);
  Node* heads = split_heads(n, x, given != 0 ? given : x->shape().back() / (table[1] * 2));
  Node* positions = n.input(1);
  // One number is the position of the first token.
  if (positions->shape().size() < 2) {
    positions = n.apply(Fn::add, {n.reshape(positions, {1, 1}), n.positions(heads, 2)});
  }
  Node* y = rotate_at(n, heads, positions, n.input(2), n.input(3), n.flag("interleaved"));
  return x->rank() == 4 ? y : merge_heads(n, y);
}

}  // namespace

void add_microsoft_attention_importers(ImporterTable& table) {
  table.insert({
      {"com.microsoft.Attention",
       {projected_attention, 1, "no do_rotary, past_present_share_buffer or mask of 4 axes"}},
      {"com.microsoft.GroupQueryAttention",
       {group_query_attention, 1, "no quantised cache, sliding_window_cache or qk_output"}},
      {"com.microsoft.MultiHeadAttention",
       {multi_head_attention, 1, "no shared buffer, cache_indirection or qk output"}},
      {"com.microsoft.RotaryEmbedding", {microsoft_rotary, 1, "no is_packed_batching or scale"}},
  });
}

}  // namespace tilecast::onnx
