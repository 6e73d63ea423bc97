// The steps of a recurrent layer: products with the last state, and expressions of those.
#include "kernels/recurrence.h"

#include <algorithm>
#include <memory>

#include "base/cpu.h"
#include "base/float_mode.h"
#include "base/threads.h"
#include "kernels/expr_program.h"
#include "kernels/microkernel.h"

namespace tilecast {
namespace {

struct Recurrence {
  ExprProgram cell, hidden;
  int64_t late_gates, steps, batch, units, gates;
  std::vector<Layout> extras;
  std::vector<int64_t> extra_sizes;
  int threads;
  /// Each thread keeps to one part of the units, so that its weights stay in its own cache.
  int64_t parts = 1;

  int64_t panels() const { return ceil_div(units, kPanel); }
  int64_t product_bytes() const { return round_up(gates * batch * units * 4, 2 * kCacheLine); }
  int64_t program_bytes() const { return std::max(cell.scratch_bytes(), hidden.scratch_bytes()); }

  void run(const Task& task) const {
    for (int64_t step = 0; step < steps; ++step) {
      // Late gates read the cell state of all units.
      for (int round = 0; round < (late_gates > 0 ? 2 : 1); ++round) {
        parallel_for(threads, parts, [&](int64_t part, int /*worker*/) {
          run_part(task, step, part, round == 0, round == 1 || late_gates == 0);
        });
      }
    }
  }

  void run_part(const Task& task, int64_t step, int64_t part, bool early, bool late) const {
    const Range own = even_part(panels(), parts, part);
    const Range columns{own.begin * kPanel, std::min(own.end * kPanel, units)};
    float* const before = task.operand<float>(0) + step * 2 * batch * units;
    float* const after = before + 2 * batch * units;
    auto* const products = reinterpret_cast<float*>(task.scratch);
    const auto plane = [&](float* rows, int64_t index) {
      return Plane{reinterpret_cast<std::byte*>(rows + index * batch * units + columns.begin),
                   units, 1};
    };
    std::array<Plane, kMaxOperands> planes{plane(after, 1), plane(before, 0), plane(before, 1)};
    for (int64_t gate = 0; gate < gates; ++gate) planes[3 + gate] = plane(products, gate);
    for (int i = 0; i < count(extras); ++i) {
      const Dims& strides = extras[i].strides;
      planes[3 + gates + i] =
          Plane{task.data[2 + i] + step * strides[0] * extra_sizes[i], strides[1], strides[2]}.from(
              0, columns.begin, extra_sizes[i]);
    }
    std::byte* const scratch = task.scratch + product_bytes() + part * program_bytes();
    if (early) {
      multiply(task, before, {0, gates - late_gates}, columns, step % 2 == 1);
      cell.run(planes.data(), batch, columns.size(), scratch);
    }
    if (late) {
      multiply(task, after + batch * units, {gates - late_gates, gates}, columns, false);
      planes[2] = std::exchange(planes[0], plane(after, 0));
      hidden.run(planes.data(), batch, columns.size(), scratch);
    }
  }

  /// Going `backwards` in every other step meets the weights that are still in the cache first.
  void multiply(const Task& task, const float* state, Range some, Range columns,
                bool backwards) const {
    const FloatMode mode(Denormals::flush);
    const Microkernel kernel = microkernel(Combine::dot);
    const int64_t blocks = ceil_div(columns.size(), kTileColumns);
    for (int64_t i = 0; i < some.size() * blocks; ++i) {
      const int64_t item = backwards ? some.size() * blocks - 1 - i : i;
      const int64_t gate = some.begin + item / blocks;
      const Range block = block_part(columns.size(), kTileColumns, item % blocks);
      const int64_t column = columns.begin + block.begin;
      const float* weights = task.operand<float>(1) + (gate * panels() * kPanel + column) * units;
      for (int64_t row = 0; row < batch; row += kTileRows) {
        const int64_t height = std::min(kTileRows, batch - row);
        std::array<const float*, kTileRows> rows{};
        for (int64_t r = 0; r < height; ++r) rows[r] = state + (row + r) * units;
        kernel({.rows = height,
                .columns = block.size(),
                .a = rows.data(),
                .depth = units,
                .b = weights,
                .panel_stride = units * kPanel,
                .ahead = weights,
                .c = reinterpret_cast<float*>(task.scratch) + (gate * batch + row) * units + column,
                .c_stride = units});
      }
    }
  }
};

}  // namespace

Kernel recurrence_kernel(const Cell& cell, const Dims& states, int64_t gates,
                         std::vector<Layout> extras, std::vector<int64_t> extra_sizes,
                         int threads) {
  const auto work = std::make_shared<Recurrence>(
      Recurrence{ExprProgram(cell.cell), ExprProgram(cell.hidden), cell.late_gates, states[0] - 1,
                 states[2], states[3], gates, std::move(extras), std::move(extra_sizes), threads});
  // Fewer rows than a tile wait for the weights, and take as long as this many would.
  constexpr int64_t kFewestRows = 2;
  const int64_t row_flops = 2 * gates * work->units * work->units;
  work->parts = std::clamp<int64_t>(std::max(work->batch, kFewestRows) * row_flops * 2 / kTaskFlops,
                                    1, std::min<int64_t>(threads, work->panels()));
  return {.name = "recurrence",
          .scratch_bytes = work->product_bytes() + work->parts * work->program_bytes(),
          .flops = work->steps * work->batch * row_flops,
          .run = [work](const Task& task) { work->run(task); },
          .matrix = true};
}

}  // namespace tilecast
