// The attention kernel: two products and an online softmax, a tile of scores at a time.
//
// A block is some queries of one head. It packs a span of keys and values, and takes each tile of
// its queries through scores, weights and weighted values while they are in L1. So few queries as
// decoding has would not repay the packing, and read the keys and values where they lie.
#include "kernels/attention.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>

#include "base/float_mode.h"
#include "expr/formulas.h"
#include "kernels/expr_program.h"
#include "kernels/microkernel.h"
#include "kernels/online_softmax.h"
#include "kernels/panels.h"
#include "kernels/row_products.h"

namespace tilecast {
namespace {

constexpr int64_t kFloat = sizeof(float);
// At the usual depth of 64, a span's keys and values take 64 KiB each.
constexpr int64_t kSpan = 256;
// Packing a span costs about as much as a tile does.
constexpr int64_t kBlockTiles = 48;
// However small, a tile takes as long as this many operations.
constexpr int64_t kTileCost = 30'000;
// exp gives exactly 0 this far below the top.
constexpr float kUnderflow = 105;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

enum OperandIndex : std::uint8_t { kOut, kQ, kK, kV, kFirstExtra };

/// Whether `score` never falls as its input 0 grows, so that a bound on that bounds the score.
bool is_monotonic(const Expr& score) {
  const std::span<const Instruction> code = score.code();
  std::vector<bool> depends;
  for (const auto& [fn, dtype, args, payload] : code) {
    const auto on = [&](int arg) { return arg >= 0 && depends[arg]; };
    const auto positive = [&](int arg) {
      return code[arg].fn == Fn::constant && code[arg].number() > 0;
    };
    const bool any = std::ranges::any_of(args, on);
    const bool rises = fn == Fn::add || fn == Fn::tanh || (fn == Fn::sub && !on(args[1])) ||
                       (fn == Fn::select && !on(args[0])) ||
                       ((fn == Fn::mul || fn == Fn::div) && positive(args[1])) ||
                       (fn == Fn::mul && positive(args[0]));
    if (any && !rises) return false;
    depends.push_back(any || (fn == Fn::input && payload == 0));
  }
  return true;
}

/// The factor, if `score` is its input 0 times a constant, plus its `shifts` other inputs in order.
std::optional<float> linear_factor(const Expr& score, int shifts) {
  const Expr product = Expr::input(0, DType::float32);
  const auto matches = [&](Expr sum) {
    if (shifts == 1 && score == Expr::input(1, DType::float32) + sum) return true;
    for (int i = 1; i <= shifts; ++i) sum = sum + Expr::input(i, DType::float32);
    return score == sum;
  };
  if (matches(product)) return 1;
  const auto constant = std::ranges::find(score.code(), Fn::constant, &Instruction::fn);
  if (constant == score.code().end() || constant->dtype != DType::float32) return std::nullopt;
  const auto number = static_cast<float>(constant->number());
  if (matches(product * number)) return number;
  // Dividing by a power of two is multiplying.
  int exponent = 0;
  const bool exact = std::frexp(number, &exponent) == 0.5F && std::isnormal(1 / number);
  return exact && matches(product / product.like(number)) ? std::optional(1 / number)
                                                          : std::nullopt;
}

bool has_few_queries(const AttentionLayouts& layouts) {
  const int rows = layouts.out.rank() - 2;
  return layouts.out.shape[rows] <= RowProducts::kMostRows && layouts.q.strides.back() == 1 &&
         layouts.k.strides[rows] == 1 && layouts.v.strides.back() == 1;
}

/// Makes rows of the heads that have one query each and share their keys and values, so that those
/// are read once.
AttentionLayouts with_heads_as_rows(AttentionLayouts layouts) {
  const int heads = layouts.out.rank() - 3;
  if (heads < 0 || layouts.out.shape[heads + 1] != 1 || layouts.k.strides[heads] != 0 ||
      layouts.v.strides[heads] != 0) {
    return layouts;
  }
  for (Layout* shared : {&layouts.k, &layouts.v}) *shared = shared->selected(heads, 0);
  for (Layout* own : {&layouts.out, &layouts.q}) *own = own->selected(heads + 1, 0);
  for (Layout& extra : layouts.extras) extra = extra.selected(heads + 1, 0);
  return layouts;
}

class Attender {
 public:
  Attender(const AttentionLayouts& layouts, const Expr& score, AttentionGuard guard, bool by_rows,
           int threads)
      : score_(score),
        guard_(guard),
        queries_(layouts.out.shape[layouts.out.rank() - 2]),
        depth_(layouts.q.shape.back()),
        keys_(layouts.k.shape.back()),
        width_(layouts.out.shape.back()),
        tiles_(ceil_div(queries_, kTileRows)),
        span_(round_up(std::clamp<int64_t>(keys_, 1, kSpan), kPanel)),
        by_rows_(by_rows),
        skips_(!by_rows_ && keys_ > kSpan && !layouts.extras.empty() && is_monotonic(score)) {
    std::vector<Layout> all{layouts.out, layouts.q, layouts.k, layouts.v};
    all.append_range(layouts.extras);
    batch_ = MergedAxes(all, iota(layouts.out.rank() - 2));
    for (const Layout& layout : all) {
      planes_.push_back({nullptr, layout.strides[layout.rank() - 2], layout.strides.back()});
    }
    sizes_.assign(all.size(), kFloat);
    for (const auto& [fn, dtype, args, payload] : score.code()) {
      if (fn == Fn::input && payload > 0) sizes_[kFirstExtra + payload - 1] = size_of(dtype);
    }
    const auto in_rows = [](const Layout& extra) { return extra.strides.back() == 1; };
    if (layouts.extras.size() <= LinearScore().shifts.size() &&
        std::ranges::all_of(layouts.extras, in_rows)) {
      factor_ = linear_factor(score, count(layouts.extras));
    }
    if (by_rows_) {
      tiles_ = std::clamp(threads / batch_.numel(), ceil_div(queries_, RowProducts::kMostRows),
                          queries_);
    }
    row_blocks_ = even_row_blocks(tiles_, kBlockTiles, batch_.numel(), threads);
    blocks_ = batch_.numel() * row_blocks_;
    // The softmax and the packing cost about as much again as the products of a small head.
    const int64_t cost = 2 * flops() + batch_.numel() * tiles_ * kTileCost;
    tasks_ = std::clamp<int64_t>(cost / kTaskFlops, 1, blocks_);
    if (by_rows_) tasks_ = task_count(blocks_, flops() / 2 / blocks_ * kFloat);
  }

  int64_t tasks() const { return tasks_; }
  int64_t flops() const { return 2 * batch_.numel() * queries_ * keys_ * (depth_ + width_); }
  int64_t scratch_bytes() const { return own_floats() * kFloat + score_.scratch_bytes(); }

  void run(const Task& task) const {
    const FloatMode mode(Denormals::flush);
    const Range blocks = even_part(blocks_, tasks_, task.index);
    for (int64_t index = blocks.begin; index < blocks.end; ++index) {
      Block block = locate(index, task);
      run_block(block);
    }
  }

 private:
  struct Block {
    Range tiles;
    int64_t first_row;
    std::array<Plane, kMaxOperands> planes;
    std::array<RunningSoftmax, kBlockTiles * kTileRows> states;
    float* keys;    ///< The span's, in panels.
    float* values;  ///< Likewise.
    float* scores;  ///< A tile's.
    std::byte* scratch;
  };

  int64_t own_floats() const { return span_ * (depth_ + round_up(width_, kPanel) + kTileRows); }

  Block locate(int64_t index, const Task& task) const {
    std::array<int64_t, kMaxOperands> offsets;
    batch_.locate(index / row_blocks_, offsets.data());
    Block block;
    block.tiles = even_part(tiles_, row_blocks_, index % row_blocks_);
    block.first_row = even_part(queries_, tiles_, block.tiles.begin).begin;
    for (int i = 0; i < count(planes_); ++i) {
      block.planes[i] = planes_[i];
      block.planes[i].data = task.data[i] + offsets[i] * sizes_[i];
    }
    block.keys = reinterpret_cast<float*>(task.scratch);
    block.values = block.keys + span_ * depth_;
    block.scores = block.values + span_ * round_up(width_, kPanel);
    block.scratch = task.scratch + own_floats() * kFloat;
    return block;
  }

  void run_block(Block& block) const {
    const int64_t spans = std::max<int64_t>(1, ceil_div(keys_, kSpan));
    for (int64_t index = 0; index < spans; ++index) {
      const Range span = block_part(keys_, kSpan, index);
      if (!by_rows_) pack(block, span);
      const float key_norm = skips_ && index > 0 ? norm_of_keys(block, span) : kInfinity;
      for (int64_t tile = block.tiles.begin; tile < block.tiles.end; ++tile) {
        const Range rows = even_part(queries_, tiles_, tile);
        if (!std::isfinite(key_norm) || !is_masked(block, rows, span, key_norm)) {
          attend(block, rows, span);
        }
        if (index == spans - 1) normalize(block, rows);
      }
    }
  }

  void pack(const Block& block, Range span) const {
    pack_panels(block.keys, block.planes[kK].from(0, span.begin, kFloat), depth_, span.size());
    pack_panels(block.values, block.planes[kV].from(span.begin, 0, kFloat), span.size(), width_);
  }

  /// A bound on the norm of any key in the span. It is not finite if a value is not, since even a
  /// weight of 0 would then leave its mark.
  float norm_of_keys(const Block& block, Range span) const {
    const float values = softmax_.norm(block.values, span.size() * round_up(width_, kPanel));
    return std::isfinite(values) ? softmax_.norm(block.keys, round_up(span.size(), kPanel) * depth_)
                                 : kInfinity;
  }

  /// Whether every weight of the tile would be 0, judged from the highest product that is possible.
  bool is_masked(Block& block, Range rows, Range span, float key_norm) const {
    for (int64_t row = rows.end - 1; row >= rows.begin; --row) {
      const Plane query = block.planes[kQ].from(row, 0, kFloat);
      if (query.column_stride != 1) return false;
      // Twice the Cauchy-Schwarz bound leaves room for rounding.
      float bound = 2 * key_norm * softmax_.norm(query.as<float>(), depth_);
      if (!std::isfinite(bound)) return false;
      apply_score(block, {reinterpret_cast<std::byte*>(&bound), 0, 0}, {row, row + 1}, span);
      const float top = block.states[row - block.first_row].top;
      const auto counts = [&](float score) {
        const bool vanishes = score == -kInfinity || score - top < -kUnderflow;
        return !vanishes;
      };
      if (std::count_if(block.scores, block.scores + span.size(), counts) > 0) return false;
    }
    return true;
  }

  void apply_score(Block& block, const Plane& products, Range rows, Range span) const {
    std::array<Plane, kMaxOperands> planes;
    planes[0] = {reinterpret_cast<std::byte*>(block.scores), span_, 1};
    planes[1] = products;
    for (int i = kFirstExtra; i < count(planes_); ++i) {
      planes[2 + i - kFirstExtra] = block.planes[i].from(rows.begin, span.begin, sizes_[i]);
    }
    score_.run(planes.data(), rows.size(), span.size(), block.scratch);
  }

  void attend(Block& block, Range rows, Range span) const {
    const Plane scores{reinterpret_cast<std::byte*>(block.scores), span_, 1};
    const Plane out = block.planes[kOut].from(rows.begin, 0, kFloat);
    const bool first = span.begin == 0;
    if (span.size() > 0) {
      multiply_keys(block, scores, rows, span);
      if (rows.end + kTileRows <= queries_) prefetch_queries(block, rows.end);
      LinearScore linear{factor_.value_or(1)};
      if (!factor_) apply_score(block, scores, rows, span);
      for (int i = kFirstExtra; factor_ && i < count(planes_); ++i) {
        const Plane shift = block.planes[i].from(rows.begin, span.begin, kFloat);
        linear.shifts[i - kFirstExtra] = {shift.as<float>(), shift.row_stride};
      }
      softmax_.absorb({block.scores, span_, span.size()}, linear,
                      {out.as<float>(), out.row_stride, first ? 0 : width_},
                      &block.states[rows.begin - block.first_row], rows.size());
    }
    if (!by_rows_) {
      multiply(out, scores, block.values, {rows.size(), span.size(), width_}, !first);
      return;
    }
    const Plane values = block.planes[kV].from(span.begin, 0, kFloat);
    for (int64_t r = 0; first && r < rows.size(); ++r) {
      std::fill_n(out.from(r, 0, kFloat).as<float>(), width_, 0.0F);
    }
    row_products_.add_rows({out.as<float>(), out.row_stride, width_},
                           {block.scores, span_, span.size()}, rows.size(),
                           {values.as<float>(), values.row_stride, width_}, span.size());
  }

  /// Their rows lie too far apart for the hardware to foresee.
  void prefetch_queries(const Block& block, int64_t first) const {
    for (int64_t row = first; row < first + kTileRows; ++row) {
      for (int64_t at = 0; at < depth_; at += kPanel) {
        __builtin_prefetch(block.planes[kQ].from(row, at, kFloat).data);
      }
    }
  }

  void multiply_keys(const Block& block, const Plane& scores, Range rows, Range span) const {
    const Plane queries = block.planes[kQ].from(rows.begin, 0, kFloat);
    if (!by_rows_) {
      multiply(scores, queries, block.keys, {rows.size(), depth_, round_up(span.size(), kPanel)},
               false);
      return;
    }
    const Plane keys = block.planes[kK].from(0, span.begin, kFloat);
    row_products_.dot_rows({block.scores, span_, span.size()},
                           {queries.as<float>(), queries.row_stride, depth_}, rows.size(),
                           {keys.as<float>(), keys.column_stride, depth_}, span.size());
  }

  /// c = a b, or c += a b, where `size` holds the rows, the depth and the columns.
  void multiply(const Plane& c, const Plane& a, const float* b, std::array<int64_t, 3> size,
                bool accumulates) const {
    const auto [rows, depth, columns] = size;
    std::array<const float*, kTileRows> starts;
    for (int64_t r = 0; r < rows; ++r) starts[r] = a.as<float>() + r * a.row_stride;
    Tile tile;  // Clearing all of it would take as long as a shallow tile does.
    tile.rows = rows;
    tile.columns = columns;
    tile.a = starts.data();
    tile.depth = depth;
    tile.a_stride = a.column_stride;
    tile.ahead = tile.b = b;
    tile.panel_stride = depth * kPanel;
    tile.c = c.as<float>();
    tile.c_stride = c.row_stride;
    tile.addends[0] = {accumulates ? tile.c : nullptr, c.row_stride};
    dot_(tile);
  }

  void normalize(const Block& block, Range rows) const {
    for (int64_t row = rows.begin; row < rows.end && keys_ > 0; ++row) {
      auto* out = block.planes[kOut].from(row, 0, kFloat).as<float>();
      const float sum = block.states[row - block.first_row].sum;
      if (std::isnan(sum) && guard_ == AttentionGuard::nan_rows) {
        weigh_by_zero(out, block.planes[kV]);
      } else if (sum != 0) {
        softmax_.scale(out, width_, 1 / sum);
      } else if (guard_ == AttentionGuard::none) {
        std::fill_n(out, width_, std::numeric_limits<float>::quiet_NaN());
      }
    }
  }

  /// The result for weights of 0: zero, or NaN in a column where a value is not finite.
  void weigh_by_zero(float* out, const Plane& values) const {
    std::fill_n(out, width_, 0.0F);
    for (int64_t key = 0; key < keys_; ++key) {
      const auto* row = values.from(key, 0, kFloat).as<float>();
      for (int64_t i = 0; i < width_; ++i) out[i] += 0 * row[i * values.column_stride];
    }
  }

  ExprProgram score_;
  std::optional<float> factor_;  // Where the score is linear, and needs no program.
  AttentionGuard guard_;
  Microkernel dot_ = microkernel(Combine::dot);
  OnlineSoftmax softmax_ = online_softmax();
  RowProducts row_products_ = row_products();
  int64_t queries_, depth_, keys_, width_, tiles_, span_;
  bool by_rows_, skips_;
  MergedAxes batch_;
  std::vector<Plane> planes_;  // Strides alone.
  std::vector<int64_t> sizes_;
  int64_t row_blocks_, blocks_, tasks_;
};

}  // namespace

Kernel attention_kernel(const AttentionLayouts& layouts, const Expr& score, AttentionGuard guard,
                        int threads) {
  const bool by_rows = has_few_queries(layouts);
  const auto attender = std::make_shared<const Attender>(
      by_rows ? with_heads_as_rows(layouts) : layouts, score, guard, by_rows, threads);
  return {.name = "attention",
          .tasks = attender->tasks(),
          .scratch_bytes = attender->scratch_bytes(),
          .flops = attender->flops(),
          .run = [attender](const Task& task) { attender->run(task); },
          .algorithm = "online softmax",
          .matrix = true};
}

}  // namespace tilecast
