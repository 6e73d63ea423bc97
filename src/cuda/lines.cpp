// One kernel for reductions along lines and the element work around them: sums, norms and softmax.
#include <algorithm>
#include <bit>
#include <cmath>

#include "base/visit_dtype.h"
#include "cuda/kernels.h"
#include "cuda/source.h"

namespace tilecast::cuda {
namespace {

int64_t power_of_two_from(int64_t least) {
  return static_cast<int64_t>(std::bit_ceil<std::uint64_t>(std::max<int64_t>(least, 1)));
}

/// How the threads share the lines. It follows from the layouts alone, and so does each sum's
/// order.
struct Sharing {
  std::vector<Layout> layouts;  ///< All of one shape.
  MergedAxes lines, along;      ///< `along` counts packs.
  std::vector<Pitch> pitches;
  bool result_varies;
  bool abreast;  ///< Whether neighbouring threads take neighbouring lines.
  int width = 1;
  int64_t team = 1;  ///< The threads of one line.
  int64_t threads = kBlock;

  explicit Sharing(const Lines& work);
};

Sharing::Sharing(const Lines& work) : layouts(work.layouts) {
  const Dims shape = layouts[1].shape;
  const int outer = shape.size() - work.inner;
  result_varies = work.parts == 1 && layouts[0].shape == shape;
  for (int axis = outer; axis < shape.size() && !result_varies; ++axis)
    layouts[0].strides[axis] = 0;
  layouts[0].shape = shape;
  const auto lead = static_cast<int>(
      std::ranges::max_element(layouts.begin() + 1, layouts.end(), {}, distinct_elements) -
      layouts.begin());
  Dims kept;
  Dims reduced;
  for (const int64_t axis : layouts[lead].axis_order())
    (axis < outer ? kept : reduced).push_back(axis);
  lines = with_an_axis(MergedAxes(layouts, kept));
  along = with_an_axis(MergedAxes(layouts, reduced));
  for (int i = 0; i < count(layouts); ++i) {
    pitches.emplace_back(along.strides[i], Pitch(lines.strides[i] + Dims{0}).outer);
  }
  const int64_t beside = std::abs(lines.strides[lead].back());
  abreast = beside != 0 && beside < std::abs(pitches[lead].inner);
  if (!abreast) width = pack_width(along.shape.back(), work.dtypes, pitches[lead]);
  along = in_packs(along, width);

  const int64_t packs = ceil_div(along.numel(), work.parts);
  const int64_t filling = power_of_two_from(kFullGrid / 2 / (lines.numel() * work.parts));
  if (abreast) {
    const int64_t side = std::min<int64_t>(32, power_of_two_from(lines.numel()));
    team = std::min({1024 / side, power_of_two_from(packs / 2),
                     std::max(filling, power_of_two_from(packs / 64))});
    threads = std::max<int64_t>(kBlock, team * side);
  } else {
    const int64_t usual = std::min<int64_t>(kBlock, power_of_two_from(ceil_div(packs, 4)));
    team = std::min({int64_t{1024}, power_of_two_from(packs), std::max(filling, usual)});
    threads = std::max<int64_t>(kBlock / 2, team);
  }
}

std::string identity_of(Reduction reduction, DType dtype) {
  if (reduction == Reduction::sum || reduction == Reduction::product) {
    return literal(dtype, reduction == Reduction::sum ? 0 : 1);
  }
  const bool largest = reduction == Reduction::max;
  if (is_floating(dtype)) return literal(dtype, largest ? -HUGE_VAL : HUGE_VAL);
  const DType wide = compute_dtype(dtype);
  const std::uint64_t lowest = wide == DType::uint64 ? 0 : 1ULL << (8 * size_of(wide) - 1);
  return fmt::format("{}({}ULL)", wide, largest ? lowest : ~lowest);
}

class LinesWriter {
 public:
  LinesWriter(std::string_view name, const Lines& work)
      : work_(work),
        sharing_(work),
        source_(name, work.dtypes, static_cast<int>(sharing_.threads)) {}

  Kernel write() {
    source_.cover(sharing_.layouts);
    const int64_t side = sharing_.threads / sharing_.team;
    const Dims grid{work_.parts, ceil_div(sharing_.lines.numel(), side)};
    find_line(grid, side);
    for (const FoldFormula::Stage& stage : work_.formula.stages) reduce(stage);
    source_.line("if (!active) return;");
    sharing_.result_varies ? write_each() : write_one();
    int64_t steps = sharing_.result_varies ? count(work_.formula.result.code()) : 0;
    for (const FoldFormula::Stage& stage : work_.formula.stages) steps += count(stage.expr.code());
    return source_.kernel(product(grid), ceil_div(steps, 2) * sharing_.layouts[1].numel());
  }

 private:
  /// Threads beyond the last line work on that too, since they must reach the barriers.
  void find_line(const Dims& grid, int64_t side) {
    const Names block = source_.unravel("I(blockIdx.x)", grid);
    sharing_.abreast
        ? source_.line("const int own = threadIdx.x % {0}, member = threadIdx.x / {0};", side)
        : source_.line("const int own = threadIdx.x / {0}, member = threadIdx.x % {0};",
                       sharing_.team);
    const std::string last = source_.number(sharing_.lines.numel() - 1);
    source_.line("const bool active = {} * {} + own <= {};", block[1], side, last);
    source_.line("const I line = active ? {} * {} + own : {};", block[1], side, last);
    const std::string stretch = source_.number(ceil_div(sharing_.along.numel(), work_.parts));
    source_.line("const I part = {}, begin = part * {};", block[0], stretch);
    source_.line("const I end = fn::min(begin + {}, {});", stretch,
                 source_.number(sharing_.along.numel()));
    const Names at = source_.unravel("line", sharing_.lines.shape);
    for (int i = 0; i < count(work_.layouts); ++i) {
      source_.line("const I start{} = {};", i, source_.offset(at, sharing_.lines.strides[i]));
    }
  }

  /// Opens the loop over this thread's packs, loads what `expr` reads, and gives the position.
  Names open_packs(const Expr& expr) {
    source_.line("#pragma unroll 4");
    source_.open("for (I j = begin + member; j < end; j += {})", sharing_.team);
    Names at = source_.unravel("j", sharing_.along.shape);
    for (const auto& [fn, dtype, args, payload] : expr.code()) {
      if (fn != Fn::input || payload >= FoldFormula::kFirstTotal) continue;
      const int i = static_cast<int>(payload) + 1;
      source_.line("const auto x{} = {};", i,
                   source_.load(i, offset_of(i, at), sharing_.width, sharing_.pitches[i]));
    }
    return at;
  }

  std::string offset_of(int operand, const Names& at) {
    return fmt::format("start{} + {}", operand,
                       source_.offset(at, sharing_.along.strides[operand]));
  }

  std::string value_of(const Expr& expr, bool in_pack = true) {
    return source_.evaluate(expr, [&](int i, DType dtype) {
      if (i >= FoldFormula::kFirstTotal) return totals_[i - FoldFormula::kFirstTotal];
      return widened(
          dtype, in_pack ? fmt::format("x{}.of[v]", i + 1) : fmt::format("p{0}[start{0}]", i + 1));
    });
  }

  void reduce(const FoldFormula::Stage& stage) {
    constexpr std::array kOps{"fn::add", "fn::mul", "fn::max", "fn::min"};
    const char* op = kOps.at(static_cast<std::size_t>(stage.reduction));
    const DType dtype = stage.expr.dtype();
    const std::string type = compute_type(dtype);
    const std::string sums = fmt::format("sums{}", totals_.size());
    source_.line("{} {}[{}];", type, sums, sharing_.width);
    source_.repeat("v", sharing_.width);
    source_.line("{}[v] = {};", sums, identity_of(stage.reduction, dtype));
    source_.close();
    open_packs(stage.expr);
    source_.repeat("v", sharing_.width);
    source_.line("{0}[v] = {1}({0}[v], {2});", sums, op, value_of(stage.expr));
    source_.close(2);
    source_.repeat("v", sharing_.width - 1);
    source_.line("{0}[0] = {1}({0}[0], {0}[v + 1]);", sums, op);
    source_.close();
    std::string total = fmt::format(
        "combine<{0}, {1}>({2}[0], []({3} x, {3} y) {{ return {4}(x, y); }})", sharing_.team,
        sharing_.abreast ? sharing_.threads / sharing_.team : 1, sums, type, op);
    if (stage.averages) {
      const int64_t size = sharing_.along.numel() * sharing_.width;
      total += fmt::format(" / {}({})", type, source_.number(size));
    }
    totals_.push_back(source_.define(type, widened(dtype, narrowed(dtype, total))));
  }

  void write_each() {
    const Expr& result = work_.formula.result;
    const Names at = open_packs(result);
    source_.line("Pack<{}, {}> y;", stored_type(result.dtype()), sharing_.width);
    source_.repeat("v", sharing_.width);
    source_.line("y.of[v] = {};", narrowed(result.dtype(), value_of(result)));
    source_.close();
    source_.store(offset_of(0, at), sharing_.width, sharing_.pitches[0], "y");
    source_.close();
  }

  void write_one() {
    const Expr& result = work_.formula.result;
    source_.line("if (member != 0) return;");
    const std::string value = narrowed(result.dtype(), value_of(result, false));
    source_.line("p0[start0 + part * {}] = {};",
                 source_.stride(work_.parts > 1 ? work_.layouts[0].strides.back() : 0), value);
  }

  const Lines& work_;
  Sharing sharing_;
  Source source_;
  Names totals_;
};

}  // namespace

Kernel lines_kernel(std::string_view name, const Lines& lines) {
  return LinesWriter(name, lines).write();
}

int64_t parts_of(const Lines& lines) {
  const Sharing sharing(lines);
  const int64_t each = sharing.along.numel() / sharing.team;
  const int64_t filling = 2 * kFullGrid / (sharing.lines.numel() * sharing.team);
  return std::max({int64_t{1}, std::min(filling, each / 16), each / 256});
}

}  // namespace tilecast::cuda
