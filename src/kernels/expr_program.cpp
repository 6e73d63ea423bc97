// The interpreter of element expressions. It runs one step at a time over a tile that stays in L1.
#include "kernels/expr_program.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <utility>

#include "base/cpu.h"
#include "base/visit_dtype.h"
#include "kernels/copy.h"
#include "kernels/fold_passes.h"

namespace tilecast {
namespace {

// A handful of float32 tiles fit in a 32 KiB L1.
constexpr int64_t kTileElements = 1024;
// The extra line keeps equal positions of different tiles out of each other's cache sets.
constexpr int64_t kTileBytes = kTileElements * 8 + kCacheLine;

}  // namespace

/// Turns instructions into steps, and gives each result a tile.
class ExprCompiler {
 public:
  using Slot = ExprProgram::Slot;
  using Place = ExprProgram::Place;

  ExprCompiler(const Expr& expr, ExprProgram& program) : code_(expr.code()), program_(program) {
    const Slot output{Place::operand, 0, info(expr.dtype()).size};
    program_.operands_.push_back(output);
    find_joint_steps();
    for (const Instruction& instruction : code_) {
      values_.push_back(absorbed_[values_.size()] ? Slot{} : lower(instruction));
    }
    const bool just_computed = values_.back().place == Place::tile && !is_narrow(expr.dtype());
    if (!just_computed) emit(store_step(expr.dtype()), output.size, {values_.back()});
    program_.steps_.back().out = output;
    share_tiles();
  }

 private:
  static bool is_narrow(DType dtype) { return compute_dtype(dtype) != dtype; }
  static int compute_size(DType dtype) { return info(compute_dtype(dtype)).size; }

  Slot emit(StepFunction function, int size, const std::array<Slot, kStepInputs>& in) {
    const Slot out{Place::tile, count(program_.steps_), size};
    program_.steps_.push_back({function, out, in});
    ++program_.cost_;
    return out;
  }

  Slot widen(DType dtype, Slot stored) {
    return is_narrow(dtype) ? emit(load_step(dtype), compute_size(dtype), {stored}) : stored;
  }

  Slot constant(const Instruction& instruction) {
    int64_t bits = 0;
    visit_compute_type(instruction.dtype, [&]<class T>() {
      const T value = std::is_floating_point_v<T> ? static_cast<T>(instruction.number())
                                                  : static_cast<T>(instruction.payload);
      std::memcpy(&bits, &value, sizeof value);
    });
    program_.constants_.push_back(bits);
    return {Place::constant, count(program_.constants_) - 1, compute_size(instruction.dtype)};
  }

  /// Marks the instructions that only feed a float32 sum or a hard gate. One step does the work of
  /// several, since each pass over a tile takes about as long as fetching it from L3.
  void find_joint_steps() {
    uses_.resize(code_.size());
    for (const Instruction& instruction : code_) {
      for (int i = 0; i < info(instruction.fn).arity; ++i) ++uses_[instruction.args[i]];
    }
    absorbed_.resize(code_.size());
    for (int index = count(code_) - 1; index >= 0; --index) {
      const auto& [fn, dtype, args, payload] = code_[index];
      if (dtype != DType::float32 || absorbed_[index]) continue;
      if (fn == Fn::add && feeds_one(args[0], Fn::mul)) {
        absorbed_[args[0]] = true;
        const int first = code_[args[0]].args[0];
        absorbed_[first] = feeds_one(first, Fn::sub);
      } else if (const std::optional<Gate> gate = as_gate(code_[index])) {
        for (const int part : *gate) absorbed_[part] = true;
      }
    }
  }

  bool feeds_one(int index, Fn fn) const { return code_[index].fn == fn && uses_[index] == 1; }

  /// The minimum, maximum, sum and product in x * min(max(x * a + b, 0), 1).
  using Gate = std::array<int, 4>;
  std::optional<Gate> as_gate(const Instruction& product) const {
    if (product.fn != Fn::mul) return std::nullopt;
    constexpr std::array kFns{Fn::min, Fn::max, Fn::add, Fn::mul};
    Gate parts;
    int index = product.args[1];
    for (int i = 0; i < count(parts); index = code_[index].args[0], ++i) {
      if (!feeds_one(index, kFns[i]) || code_[code_[index].args[1]].fn != Fn::constant) return {};
      parts[i] = index;
    }
    const auto constant_in = [&](int i) { return code_[code_[parts[i]].args[1]].number(); };
    const bool matches = index == product.args[0] && constant_in(0) == 1 && constant_in(1) == 0 &&
                         !std::signbit(constant_in(1)) && constant_in(2) > 0;
    return matches ? std::optional(parts) : std::nullopt;
  }

  Slot gate(const Instruction& product) {
    const Gate parts = *as_gate(product);
    const auto constant_in = [&](int i) { return values_[code_[parts[i]].args[1]]; };
    return emit(gate_step(), sizeof(float),
                {values_[product.args[0]], constant_in(3), constant_in(2)});
  }

  Slot affine(const Instruction& sum) {
    const Instruction& product = code_[sum.args[0]];
    const int first = product.args[0];
    const bool subtracts = absorbed_[first];
    const Slot a = values_[subtracts ? code_[first].args[0] : first];
    const Slot b =
        subtracts ? values_[code_[first].args[1]] : constant({Fn::constant, DType::float32});
    return emit(affine_step(), sizeof(float),
                {a, b, values_[product.args[1]], values_[sum.args[1]]});
  }

  Slot compute(const Instruction& instruction) {
    const auto& [fn, dtype, args, payload] = instruction;
    if (absorbed_[args[0]]) return affine(instruction);
    if (fn == Fn::mul && absorbed_[args[1]]) return gate(instruction);
    const int size = compute_size(dtype);
    std::array<Slot, kStepInputs> in;
    for (int i = 0; i < info(fn).arity; ++i) in[i] = values_[args[i]];
    const Instruction& last = code_[args[info(fn).arity - 1]];
    if (fn == Fn::cast) return emit(cast_step(last.dtype, dtype), size, in);
    if (fn == Fn::pow && last.fn == Fn::constant && (last.number() == 2 || last.number() == 3)) {
      const StepFunction multiply = function_step(Fn::mul, dtype);
      const Slot square = emit(multiply, size, {in[0], in[0]});
      return last.number() == 2 ? square : emit(multiply, size, {square, in[0]});
    }
    constexpr int64_t kTranscendentalCost = 6;
    if (fn >= Fn::exp || fn == Fn::pow) program_.cost_ += kTranscendentalCost;
    return emit(function_step(fn, last.dtype), size, in);
  }

  Slot lower(const Instruction& instruction) {
    const DType dtype = instruction.dtype;
    if (instruction.fn == Fn::constant) return constant(instruction);
    if (instruction.fn == Fn::input) {
      const int index = 1 + static_cast<int>(instruction.payload);
      return widen(dtype,
                   program_.operands_.emplace_back(Slot{Place::operand, index, info(dtype).size}));
    }
    const Slot result = compute(instruction);
    const bool rounds =
        is_narrow(dtype) && dtype != DType::boolean && &instruction != &code_.back();
    return rounds ? widen(dtype, emit(store_step(dtype), info(dtype).size, {result})) : result;
  }

  /// Until now a tile has its step's number. Tiles whose values are dead are used again.
  void share_tiles() {
    auto& steps = program_.steps_;
    std::vector<int> tile_of(steps.size(), -1);
    std::vector<int> free;
    for (int i = count(steps) - 1; i >= 0; --i) {
      for (Slot& in : steps[i].in) {
        if (in.place != Place::tile) continue;
        if (tile_of[in.index] < 0) {
          if (free.empty()) free.push_back(program_.tiles_++);
          tile_of[in.index] = free.back();
          free.pop_back();
        }
        in.index = tile_of[in.index];
      }
      if (steps[i].out.place == Place::tile) free.push_back(steps[i].out.index = tile_of[i]);
    }
  }

  std::span<const Instruction> code_;
  ExprProgram& program_;
  std::vector<Slot> values_;
  std::vector<int> uses_;
  std::vector<bool> absorbed_;
};

ExprProgram::ExprProgram(const Expr& expr) { const ExprCompiler compiler(expr, *this); }

int64_t ExprProgram::scratch_bytes() const { return (tiles_ + count(operands_)) * kTileBytes; }

void ExprProgram::use(TileFunction function, std::uint32_t uniform) {
  if (!function) return;
  compiled_ = std::move(function);
  uniform_ = uniform << 1;
}

void ExprProgram::run(const Plane* planes, int64_t rows, int64_t columns,
                      std::byte* scratch) const {
  const auto runs_on = [&](const Slot& x) {
    return planes[x.index].row_stride == planes[x.index].column_stride * columns;
  };
  if (rows > 1 && std::ranges::all_of(operands_, runs_on)) columns *= std::exchange(rows, 1);
  // One step on operands that lie in rows needs no tile, and so has no limit.
  const auto in_rows = [&](const Slot& x) {
    return planes[x.index].column_stride == ((uniform_ >> x.index & 1) != 0 ? 0 : 1);
  };
  if (rows * columns <= kTileElements || ((tiles_ == 0 || compiled_) && columns >= kStepBlock &&
                                          std::ranges::all_of(operands_, in_rows))) {
    run_tile(planes, rows, columns, scratch);
    return;
  }
  const int64_t width = std::min(columns, kTileElements);
  const int64_t height = kTileElements / width;
  std::array<Plane, kMaxOperands> tile;
  for (int64_t row = 0; row < rows; row += height) {
    for (int64_t column = 0; column < columns; column += width) {
      for (const Slot& operand : operands_) {
        tile[operand.index] = planes[operand.index].from(row, column, operand.size);
      }
      run_tile(tile.data(), std::min(height, rows - row), std::min(width, columns - column),
               scratch);
    }
  }
}

/// Steps read and write memory directly where they can. Other operands pass through a dense tile.
/// Rows shorter than a block do so too, and are then taken as one long row.
void ExprProgram::run_tile(const Plane* planes, int64_t rows, int64_t columns,
                           std::byte* scratch) const {
  const bool flatten = columns < kStepBlock;
  const int64_t elements = rows * columns;
  StepCall call{.rows = flatten ? 1 : rows,
                .columns = flatten ? std::max(elements, kStepBlock) : columns};

  std::array<StepOperand, kMaxOperands> operands;
  std::byte* staging = scratch + tiles_ * kTileBytes;
  for (const auto& [place, index, size] : operands_) {
    const Plane& plane = planes[index];
    const bool uniform = index > 0 && plane.column_stride == 0;
    if (flatten ? uniform && plane.row_stride == 0 : uniform || plane.column_stride == 1) {
      operands[index] = {plane.data, plane.row_stride * size, uniform};
      continue;
    }
    operands[index] = {staging, columns * size, false};
    if (index > 0) {
      copy_plane({staging, columns, 1}, plane, rows, columns, size);
      // Padding repeats a real value, so that it cannot raise an error of its own.
      if (elements < kStepBlock) {
        copy_plane({staging + elements * size, 0, 1}, {staging, 0, 0}, 1, kStepBlock - elements,
                   size);
      }
    }
    staging += kTileBytes;
  }

  const auto resolve = [&](const Slot& slot) -> StepOperand {
    if (slot.place == Place::operand) return operands[slot.index];
    if (slot.place == Place::constant) {
      return {reinterpret_cast<std::byte*>(const_cast<int64_t*>(&constants_[slot.index])), 0, true};
    }
    return {scratch + slot.index * kTileBytes, columns * slot.size, false};
  };
  const auto as_compiled = [&](const Slot& x) {
    return operands[x.index].uniform == ((uniform_ >> x.index & 1) != 0);
  };
  if (compiled_ && std::ranges::all_of(operands_, as_compiled)) {
    compiled_(operands.data(), call.rows, call.columns, nullptr);
  } else {
    for (const Step& step : steps_) {
      call.out = resolve(step.out);
      for (int i = 0; i < kStepInputs && step.in[i].place != Place::none; ++i) {
        call.in[i] = resolve(step.in[i]);
      }
      step.function(call);
    }
  }
  if (operands[0].data != planes[0].data) {
    copy_plane(planes[0], {operands[0].data, columns, 1}, rows, columns, operands_[0].size);
  }
}

namespace {

/// A program over a strided loop. Out of cache, operands that cross the output are transposed a
/// whole tile at a time, and the output is streamed.
class ElementLoop {
 public:
  ElementLoop(const Expr& expr, std::span<const Layout> layouts, const std::vector<int64_t>& sizes,
              const Tiling& tiling)
      : program(expr),
        loop(make_loop(layouts, sizes, tiling)),
        sizes_(sizes),
        costly_(is_costly(expr)) {
    for (int i = 1; i < count(sizes); ++i) {
      if (loop.crosses(i) && loop.ahead(i) != 0) crossing_.push_back(i);
    }
  }

  /// Whether the compiler took it.
  bool compile(const Expr& expr, TileCompiler compiler) {
    TileJob job{expr};
    const bool flattens = loop.tile_columns() < kStepBlock;
    for (int i = 1; i < count(sizes_); ++i) {
      const bool uniform = loop.column_stride(i) == 0 && (!flattens || loop.row_stride(i) == 0);
      job.uniform |= uniform ? 1U << (i - 1) : 0;
    }
    const TileFunction function = compiler({&job, 1})[0];
    program.use(function, job.uniform);
    return function != nullptr;
  }

  int64_t scratch_bytes() const { return staging_offset(count(crossing_)); }

  /// Streaming takes turns with the arithmetic, while ordinary stores hide behind a long one.
  bool may_stream() const { return loop.streams() && !costly_; }

  std::string describe() const {
    return loop.describe() + (may_stream() ? ", writing around the caches" : "");
  }

  void run(const Task& task) const {
    // What is updated in place is in the cache already.
    const bool streams =
        may_stream() && std::count(task.data, task.data + count(sizes_), task.data[0]) == 1;
    loop.run(task.index, task.data, [&](Plane* planes, int64_t rows, int64_t columns) {
      for (int i = 0; i < count(crossing_); ++i) {
        const int operand = crossing_[i];
        const Plane staged{task.scratch + staging_offset(i), columns, 1};
        copy_plane(staged, planes[operand], rows, columns, sizes_[operand], loop.ahead(operand));
        planes[operand] = staged;
      }
      if (streams) {
        stream_tile(planes, rows, columns, task.scratch);
      } else {
        program.run(planes, rows, columns, task.scratch);
      }
    });
    if (streams) finish_streaming();
  }

  ExprProgram program;
  const StridedLoop loop;

 private:
  StridedLoop make_loop(std::span<const Layout> layouts, const std::vector<int64_t>& sizes,
                        const Tiling& tiling) const {
    if (tiling.empty()) return {layouts, sizes, kTaskBytes / (3 + program.cost())};
    return {layouts, sizes, kTaskBytes / 4, tiling};
  }

  int64_t staging_offset(int crossing) const {
    return program.scratch_bytes() + (loop.streams() ? kTileBytes : 0) +
           crossing * round_up(loop.tile_elements() * 8, kCacheLine);
  }

  void stream_tile(const Plane* planes, int64_t rows, int64_t columns, std::byte* scratch) const {
    const int64_t width = std::min(columns, kTileElements);
    // Short runs in far-apart rows go one at a time, so that prefetches are spread out.
    const bool scattered = !crossing_.empty() && width >= 128;
    const int64_t height = scattered ? 1 : kTileElements / width;
    std::array<Plane, kMaxOperands> part;
    for (int64_t row = 0; row < rows; row += height) {
      for (int64_t column = 0; column < columns; column += width) {
        const int64_t high = std::min(height, rows - row);
        const int64_t wide = std::min(width, columns - column);
        for (int i = 0; i < count(sizes_); ++i) {
          part[i] = planes[i].from(row, column, sizes_[i]);
          if (scattered && i > 0 && loop.column_stride(i) == 1) {
            prefetch_row(part[i], wide, sizes_[i]);
          }
        }
        const Plane out = std::exchange(part[0], {scratch + program.scratch_bytes(), wide, 1});
        program.run(part.data(), high, wide, scratch);
        const bool gapless = out.row_stride == wide;
        stream_plane(out, part[0], gapless ? 1 : high, gapless ? high * wide : wide, sizes_[0]);
      }
    }
  }

  static void prefetch_row(const Plane& plane, int64_t columns, int64_t size) {
    constexpr int64_t kRowsAhead = 6;
    for (int64_t at = 0; at <= columns * size; at += kCacheLine) {
      prefetch(plane.data, kRowsAhead * plane.row_stride * size + at);
    }
  }

  std::vector<int64_t> sizes_;
  bool costly_;
  std::vector<int> crossing_;
};

}  // namespace

Kernel elementwise_kernel(const Expr& expr, std::span<const Layout> layouts,
                          std::span<const DType> dtypes, const Tiling& tiling,
                          TileCompiler compiler) {
  std::vector<int64_t> sizes(dtypes.size());
  std::ranges::transform(dtypes, sizes.begin(), size_of);
  const auto work = std::make_shared<ElementLoop>(expr, layouts, sizes, tiling);
  const bool jitted = compiler != nullptr && work->compile(expr, compiler);
  return {.name = "elementwise",
          .tasks = work->loop.tasks(),
          .scratch_bytes = work->scratch_bytes(),
          .flops = layouts[0].numel() * work->program.cost(),
          .run = [work](const Task& task) { work->run(task); },
          .algorithm = jitted ? "jit" : "direct",
          .loops = [&loop = *work] { return loop.describe(); }};
}

}  // namespace tilecast
