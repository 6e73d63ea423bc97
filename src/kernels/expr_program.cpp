// The interpreter of element expressions. It runs one step at a time over a tile that stays in L1.
#include "kernels/expr_program.h"

#include <algorithm>
#include <cstring>

#include "base/cpu.h"
#include "base/visit_dtype.h"
#include "kernels/copy.h"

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
    for (const Instruction& instruction : code_) values_.push_back(lower(instruction));
    const bool just_computed = values_.back().place == Place::tile && !is_narrow(expr.dtype());
    if (!just_computed) emit(store_step(expr.dtype()), output.size, {values_.back()});
    program_.steps_.back().out = output;
    share_tiles();
  }

 private:
  static bool is_narrow(DType dtype) { return compute_dtype(dtype) != dtype; }
  static int compute_size(DType dtype) { return info(compute_dtype(dtype)).size; }

  Slot emit(StepFunction function, int size, const std::array<Slot, 3>& in) {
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

  Slot compute(const Instruction& instruction) {
    const auto& [fn, dtype, args, payload] = instruction;
    const int size = compute_size(dtype);
    std::array<Slot, 3> in;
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
};

ExprProgram::ExprProgram(const Expr& expr) { const ExprCompiler compiler(expr, *this); }

int64_t ExprProgram::scratch_bytes() const { return (tiles_ + count(operands_)) * kTileBytes; }

void ExprProgram::run(const Plane* planes, int64_t rows, int64_t columns,
                      std::byte* scratch) const {
  if (rows * columns <= kTileElements) {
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
  for (const Step& step : steps_) {
    call.out = resolve(step.out);
    for (int i = 0; i < 3 && step.in[i].place != Place::none; ++i) call.in[i] = resolve(step.in[i]);
    step.function(call);
  }
  if (operands[0].data != planes[0].data) {
    copy_plane(planes[0], {operands[0].data, columns, 1}, rows, columns, operands_[0].size);
  }
}

Kernel elementwise_kernel(const Expr& expr, std::span<const Layout> layouts,
                          std::span<const DType> dtypes) {
  ExprProgram program(expr);
  std::vector<int64_t> sizes(dtypes.size());
  std::ranges::transform(dtypes, sizes.begin(), size_of);
  StridedLoop loop(layouts, std::move(sizes), kTaskBytes / (3 + program.cost()));
  Kernel kernel{"elementwise", loop.tasks(), program.scratch_bytes(),
                layouts[0].numel() * program.cost()};
  kernel.run = [program = std::move(program), loop = std::move(loop)](const Task& task) {
    loop.run(task.index, task.data, [&](const Plane* planes, int64_t rows, int64_t columns) {
      program.run(planes, rows, columns, task.scratch);
    });
  };
  return kernel;
}

}  // namespace tilecast
