// One kernel for reductions along an axis and the element work before, between and after them.
//
// The strided loop hands out lines. A group of them goes through every pass while it is in cache.
#include "kernels/fold.h"

#include <algorithm>
#include <memory>

#include "base/cpu.h"
#include "kernels/expr_program.h"

namespace tilecast {
namespace {

// Lines, their values and the output's share a 48 KiB L1.
constexpr int64_t kGroupElements = 4096;
// Four AVX-512 vectors, whose sums hide each other's latency.
constexpr int64_t kAbreast = 64;
// Kept elements stay in L2.
constexpr int64_t kMostKept = 128 << 10;
constexpr int64_t kMostStretches = 4096;

/// A value's elements, for a group of lines.
struct Lines {
  std::byte* data;
  int64_t line_stride, depth_stride, size;
};

StridedLoop loop_over_lines(const FoldWork& work, int64_t group, int64_t task_lines) {
  std::vector<Layout> starts;
  std::vector<int64_t> sizes;
  for (const Layout& layout : work.layouts) {
    sizes.push_back(size_of(work.dtypes[starts.size()]));
    starts.push_back(layout.selected(layout.rank() - 1, 0));
  }
  if (!work.tiling.empty()) {
    const bool dealt = work.tiling.parallel >= 0;
    return {starts, sizes, dealt ? starts[0].numel() : std::max(group, task_lines), work.tiling};
  }
  StridedLoop loop(starts, sizes, task_lines);
  // Abreast, the rows of a tile mostly meet the same lines of some operand.
  const int64_t rows = ceil_div(task_lines, std::min(group, loop.columns()));
  loop.cut(work.abreast ? std::max<int64_t>(rows, 16) : rows, group, task_lines);
  return loop;
}

int64_t group_size(const FoldWork& work, int64_t depth) {
  if (!work.abreast) return std::clamp<int64_t>(kGroupElements / depth, 1, 256);
  // Lines too long for L1 stream from memory, which takes runs of many cache lines.
  if (depth > 256) return 8 * kAbreast;
  return std::clamp<int64_t>(2 * kGroupElements / depth / kAbreast, 1, 16) * kAbreast;
}

class FoldLoop {
 public:
  explicit FoldLoop(const FoldWork& work)
      : abreast_(work.abreast),
        depth_(work.layouts[1].shape.back()),
        group_(group_size(work, depth_)),
        loop_(loop_over_lines(work, group_, ceil_div(kTaskBytes / 4, depth_))) {
    group_ = std::min(group_, loop_.tile_columns());
    const int64_t longest = abreast_ ? 256 : kGroupElements;
    stretch_ = work.stretch > 0 ? std::min(work.stretch, longest) : longest;
    stretch_ = std::min(depth_, std::max(stretch_, ceil_div(depth_, kMostStretches)));
    std::vector<FoldPasses::Value> inputs;
    for (int i = 0; i < count(work.layouts); ++i) {
      const int64_t stride = work.layouts[i].strides.back();
      places_.push_back({0, loop_.column_stride(i), stride, size_of(work.dtypes[i])});
      if (i > 0) inputs.push_back({work.dtypes[i], stride != 0});
    }
    operands_ = count(places_);
    const FoldPasses plan =
        plan_fold(work.formula, inputs, depth_, work.layouts[0].shape.back() > 1,
                  group_ * depth_ <= kMostKept);
    for (const auto& [dtype, varies] : std::span(plan.values).subspan(inputs.size())) {
      places_.push_back(set_aside(size_of(dtype), varies ? depth_ : 0));
    }
    for (const FoldPasses::Pass& pass : plan.passes) add(pass);
    values_ = set_aside(8, stretch_);
    partials_ = set_aside(8, ceil_div(depth_, stretch_));
    if (work.compiler != nullptr) compile(work.compiler);
  }

  int64_t tasks() const { return loop_.tasks(); }
  int64_t scratch_bytes() const { return scratch_ + program_scratch_; }
  int64_t cost() const { return cost_; }
  bool jitted() const { return jitted_; }

  std::string describe() const {
    const auto passes = std::ranges::count(passes_, true, &Pass::varies);
    return fmt::format(
        "{}; {} pass{} over {} lines of {} at a time, {} to a stretch, with vectors {}",
        loop_.describe(), passes, passes == 1 ? "" : "es", group_, depth_, stretch_,
        abreast_ ? "across the lines" : "along each line");
  }

  void run(const Task& task) const {
    loop_.run(task.index, task.data, [&](const Plane* planes, int64_t rows, int64_t columns) {
      std::array<std::byte*, kMaxOperands> starts;
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t line = 0; line < columns; line += group_) {
          for (int i = 0; i < operands_; ++i) {
            starts[i] = planes[i].from(row, line, places_[i].size).data;
          }
          const Group group{starts.data(), task.scratch, std::min(group_, columns - line)};
          for (const Pass& pass : passes_) run_pass(pass, group);
        }
      }
    });
  }

 private:
  /// Of the output, an input or a value in scratch. Value v has place v + 1.
  struct Place {
    int64_t offset, line_stride, depth_stride, size;
  };

  struct Pass : FoldPasses::Pass {
    ExprProgram program;
    LineReducer reduce = nullptr;
    TileFunction compiled;  ///< Of a pass with a total.
  };

  struct Group {
    std::byte* const* starts;
    std::byte* scratch;
    int64_t lines;
  };

  /// Scratch for `length` elements of each line, or for one value of each if that is 0.
  Place set_aside(int64_t size, int64_t length) {
    const bool along = length > 0 && !abreast_;
    const Place place{scratch_, along ? length : 1, along ? 1 : length > 0 ? group_ : 0, size};
    scratch_ += round_up(group_ * std::max<int64_t>(length, 1) * size, kCacheLine);
    return place;
  }

  void add(const FoldPasses::Pass& planned) {
    Pass& pass = passes_.emplace_back(planned, ExprProgram(planned.code.expr));
    if (pass.total >= 0) pass.reduce = line_reducer(pass.reduction, pass.code.expr.dtype());
    program_scratch_ = std::max(program_scratch_, pass.program.scratch_bytes());
    if (pass.varies) cost_ += pass.program.cost() + (pass.total >= 0 ? 1 : 0);
  }

  void compile(TileCompiler compiler) {
    using Totals = TileJob::Totals;
    std::vector<TileJob> jobs;
    std::vector<bool> direct;
    for (const Pass& pass : passes_) {
      TileJob& job = jobs.emplace_back(pass.code.expr, 0, pass.writes != FoldPasses::kNothing);
      direct.push_back(true);
      for (int i = 0; i < count(pass.code.reads); ++i) {
        const Place& place = places_[pass.code.reads[i] + 1];
        const int64_t stride = abreast_ || !pass.varies ? place.line_stride : place.depth_stride;
        job.uniform |= stride == 0 ? 1U << i : 0;
        if (stride != 0 && stride != 1) direct.back() = false;
      }
      if (pass.total >= 0) job.totals = abreast_ ? Totals::of_columns : Totals::of_rows;
      job.reduction = pass.reduction;
    }
    const std::vector<TileFunction> functions = compiler(jobs);
    for (int i = 0; i < count(jobs); ++i) {
      jitted_ = jitted_ || (functions[i] && passes_[i].varies);
      if (passes_[i].total < 0) passes_[i].program.use(functions[i], jobs[i].uniform);
      if (passes_[i].total >= 0 && direct[i]) passes_[i].compiled = functions[i];
    }
  }

  Lines find(int value, const Group& group, int64_t from) const {
    const auto& [offset, line_stride, depth_stride, size] = places_[value + 1];
    std::byte* start = value + 1 < operands_ ? group.starts[value + 1] : group.scratch + offset;
    return {start + from * depth_stride * size, line_stride, depth_stride, size};
  }

  /// Its columns are what vectors run along.
  Plane plane_of(const Lines& x, const Pass& pass) const {
    if (!pass.varies) return {x.data, 0, x.line_stride};
    return abreast_ ? Plane{x.data, x.depth_stride, x.line_stride}
                    : Plane{x.data, x.line_stride, x.depth_stride};
  }

  void run_pass(const Pass& pass, const Group& group) const {
    if (pass.total < 0) return run_stretch(pass, group, {0, pass.varies ? depth_ : 1}, nullptr);
    const Lines total = find(pass.total, group, 0);
    if (stretch_ == depth_) return run_stretch(pass, group, {0, depth_}, total.data);
    const int64_t stretches = ceil_div(depth_, stretch_);
    std::byte* partials = group.scratch + partials_.offset;
    for (int64_t i = 0; i < stretches; ++i) {
      run_stretch(pass, group, block_part(depth_, stretch_, i), partials + i * group_ * total.size);
    }
    pass.reduce({total.data, 0, 1}, {partials, 0, 1}, group.lines, stretches, group_);
  }

  void run_stretch(const Pass& pass, const Group& group, Range range, std::byte* totals) const {
    const bool along = pass.varies && !abreast_;
    const int64_t rows = along ? group.lines : range.size();
    const int64_t columns = along ? range.size() : group.lines;
    const int inputs = count(pass.code.reads);
    std::array<Lines, kMaxOperands> lines;
    lines[0] =
        pass.writes != FoldPasses::kNothing
            ? find(pass.writes, group, range.begin)
            : Lines{group.scratch + values_.offset, values_.line_stride, values_.depth_stride, 0};
    for (int i = 0; i < inputs; ++i) lines[i + 1] = find(pass.code.reads[i], group, range.begin);

    if (pass.compiled && columns >= kStepBlock) {
      std::array<StepOperand, kMaxOperands> operands;
      for (int i = 0; i <= inputs; ++i) {
        operands[i] = {lines[i].data, plane_of(lines[i], pass).row_stride * lines[i].size};
      }
      return pass.compiled(operands.data(), rows, columns, totals);
    }
    const bool in_memory = totals != nullptr && pass.code.expr.result().fn == Fn::input;
    if (!in_memory) {
      std::array<Plane, kMaxOperands> planes;
      planes[0] = plane_of(lines[0], pass);
      for (int i = 1; i <= inputs; ++i) planes[i] = plane_of(lines[i], pass);
      pass.program.run(planes.data(), rows, columns, group.scratch + scratch_);
    }
    if (totals == nullptr) return;
    const Lines& x = lines[in_memory ? 1 : 0];
    pass.reduce({totals, 0, 1}, {x.data, 0, x.line_stride}, group.lines, range.size(),
                x.depth_stride);
  }

  bool abreast_;
  int64_t depth_, group_;
  StridedLoop loop_;
  int64_t stretch_;
  int operands_;
  std::vector<Place> places_;
  Place values_{}, partials_{};
  std::vector<Pass> passes_;
  int64_t scratch_ = 0, program_scratch_ = 0, cost_ = 0;
  bool jitted_ = false;
};

}  // namespace

Kernel fold_kernel(const FoldWork& work) {
  const auto loop = std::make_shared<const FoldLoop>(work);
  return {.name = "fold",
          .tasks = loop->tasks(),
          .scratch_bytes = loop->scratch_bytes(),
          .flops = work.layouts[1].numel() * loop->cost(),
          .run = [loop](const Task& task) { loop->run(task); },
          .algorithm = loop->jitted() ? "jit" : "direct",
          .loops = [&described = *loop] { return described.describe(); }};
}

}  // namespace tilecast
