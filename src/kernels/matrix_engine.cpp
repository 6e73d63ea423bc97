// The matrix engine: blocking and threading around the microkernel, for products, convolutions
// and pooling alike.
//
// A block is some rows by some columns of C. It is computed in passes over the depth. In a pass,
// B's part stays in L2 while the rows of A stream by, read where they lie, and the part of B that
// the next pass needs is prefetched.
#include "kernels/matrix_engine.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "base/cpu.h"
#include "base/float_mode.h"
#include "kernels/depth_passes.h"
#include "kernels/microkernel_sorted.h"
#include "kernels/pairs.h"
#include "kernels/panels.h"
#include "kernels/quantize.h"
#include "kernels/staged_rows.h"

namespace tilecast {
namespace {

constexpr int64_t kFloat = sizeof(float);
// A shallow product takes more columns at once, up to this many floats of B, so that C is written
// in long runs.
constexpr int64_t kShallowBlock = 16 << 10;
// B is read once for each block of rows, which at this height is about a byte per cycle.
constexpr int64_t kBlockTiles = 40;
// The rows of A and of C that one call of the microkernel takes stay in L1 at this many floats
// each.
constexpr int64_t kStripFloats = 4 << 10;
// The channelwise forms load a vector for every operation, and run at a fraction of the dot's rate.
constexpr int64_t kChannelwiseCost = 4;
// Fetching a weight from memory takes as long as this many operations, however few rows use it.
constexpr int64_t kFetchCost = 24;

using enum Product::OperandIndex;

/// What follows from the form of a product's operands.
struct Arithmetic {
  Microkernel microkernel;
  std::string_view algorithm = "direct";
  DType compute = DType::float32;
  int64_t word_values = 1;  ///< How many values along the depth each step multiplies.
  int64_t pass_unit = 1;    ///< Passes cut the depth at multiples of this.
  /// Unless null, each pass first writes its part of B as float32.
  decltype(NarrowKernels::widen) widen = nullptr;
  bool repeats = false;  ///< Whether the microkernel takes tiles of any width, several at a time.
  /// Unless null, each pass first sorts the rows of its part of B.
  decltype(SortedKernels::sort) sort = nullptr;
  int64_t tile_columns = kTileColumns;
  int64_t step_rows = 1;  ///< How many rows of B the microkernel takes between two prefetches.
};

Arithmetic arithmetic_in_pairs(const Product& p) {
  const bool int16 = p.int16_depth > 0;
  return {.microkernel = microkernel_pairs(int16),
          .algorithm = int16 ? "int16 pairs" : "pairs",
          .compute = int16 ? DType::int16 : DType::float32,
          .word_values = int16 ? 2 : 1,
          .pass_unit = paired_pass_unit(int16),
          .widen = p.weights.bits() == 16 ? half_kernels(p.weights.kind).widen : nullptr,
          .repeats = true,
          .tile_columns = kPairedColumns,
          .step_rows = 3};
}

Arithmetic arithmetic_of(const Product& p) {
  if (p.paired) return arithmetic_in_pairs(p);
  if (p.int16_depth > 0) {
    return {microkernel_int16(), "int16", DType::int16, 2, kQuantBlockWords, nullptr, true};
  }
  const int64_t rows = p.c.shape[p.c.rank() - 2];
  if (p.bytes) {
    const bool dot = p.combine == Combine::dot;
    // Sorting costs half of what it saves in each tile.
    if (const SortedKernels sorted = sorted_kernels(); dot && sorted.sort && rows > kTileRows) {
      return {sorted.microkernel, "int8", DType::int8, 4, 1, nullptr, true, sorted.sort};
    }
    return {microkernel_bytes(p.combine), "int8", DType::int8, dot ? 4 : 1, 1, nullptr, dot};
  }
  const int64_t bits = p.weights.bits();
  if (bits == 32)
    return {.microkernel = microkernel(p.combine), .repeats = p.combine == Combine::dot};
  const NarrowKernels narrow = bits == 16 ? half_kernels(p.weights.kind) : code_kernels();
  const bool widens = rows >= narrow.rows_worth_widening;
  return {.microkernel = widens ? microkernel(p.combine) : narrow.microkernel,
          .algorithm = bits == 16  ? "16-bit weights"
                       : bits == 8 ? "8-bit weights"
                                   : "4-bit weights",
          .pass_unit = p.weights.block,
          .widen = widens ? narrow.widen : nullptr,
          .repeats = widens || bits == 16};
}

class Engine {
 public:
  Engine(Product product, Epilogue epilogue, int threads)
      : p_(std::move(product)),
        epilogue_(std::move(epilogue)),
        arithmetic_(arithmetic_of(p_)),
        rows_(p_.c.shape[p_.c.rank() - 2]),
        columns_(p_.c.shape.back()),
        tiles_(ceil_div(rows_, kTileRows)) {
    std::vector<Layout> layouts{p_.c, p_.a, p_.b};
    layouts.append_range(p_.extras);
    batch_ = MergedAxes(layouts, iota(p_.c.rank() - 2));

    const bool dot = p_.combine == Combine::dot;
    const int64_t taps = p_.window ? p_.window->taps() : 1;
    const int64_t depth = !dot ? 1 : p_.window ? p_.window->depth() : p_.a.shape.back();
    b_rows_ = taps * depth;
    panel_words_ = p_.weights.words(b_rows_);
    passes_ = plan_passes(taps, depth, arithmetic_.pass_unit);
    const int64_t wide = kShallowBlock / std::max<int64_t>(b_rows_, 1) / arithmetic_.tile_columns;
    block_columns_ = dot ? std::max<int64_t>(wide, 1) * arithmetic_.tile_columns : columns_;
    const int64_t fetching = dot && p_.packed ? kFetchCost * b_rows_ * columns_ : 0;
    split(threads, std::max(flops() * (dot ? 1 : kChannelwiseCost), fetching));
    // So few rows have no arithmetic to hide a fetch behind, and the hardware streams B faster.
    if (rows_ <= 2 && !p_.weights.is_coded()) p_.prefetches = false;
    if (!p_.tiling.empty()) follow(p_.tiling);
    if (StagedRows::serve(p_))
      staged_.emplace(p_, passes_, ceil_div(tiles_, row_blocks_) * kTileRows);
  }

  const Arithmetic& arithmetic() const { return arithmetic_; }
  int64_t tasks() const { return tasks_; }
  int64_t flops() const {
    const double share = p_.window ? p_.window->share_taken() : 1;
    return std::llround(share * static_cast<double>(2 * p_.c.numel() * b_rows_));
  }
  int64_t scratch_bytes() const {
    return staged_bytes() + packing_bytes() + sums_bytes() + epilogue_.scratch_bytes();
  }

  std::string describe() const {
    const Dims blocks =
        columns_first_ ? Dims{column_blocks_, row_blocks_} : Dims{row_blocks_, column_blocks_};
    return fmt::format("loops of {} over tiles of {} x {}, in {} passes over the depth{}",
                       batch_.shape + blocks,
                       std::min(rows_, ceil_div(tiles_, row_blocks_) * kTileRows),
                       std::min(columns_, block_columns_), passes_.size(),
                       p_.packed && p_.prefetches ? ", prefetching the next" : "");
  }

  void run(const Task& task) const {
    const FloatMode mode(p_.combine == Combine::maximum ? Denormals::keep : Denormals::flush);
    const Range blocks = even_part(blocks_, tasks_, task.index);
    for (int64_t index = blocks.begin; index < blocks.end; ++index) {
      const Block block = locate(index, task);
      if (staged_) staged_->stage(block.a, rows_of(block), task);
      for (int pass = 0; pass < count(passes_); ++pass) run_pass(block, pass, task);
    }
  }

 private:
  struct Block {
    Range tiles;
    Range columns;
    const float* a;
    const float* b;           ///< The whole matrix.
    Epilogue::Planes planes;  ///< C and the extras, from row 0 of the columns.
  };

  void split(int threads, int64_t cost) {
    const int64_t worthwhile = std::max<int64_t>(1, cost / kTaskFlops);
    const int64_t team = std::min<int64_t>(threads, worthwhile);
    column_blocks_ = ceil_div(columns_, block_columns_);
    // With few rows, cutting them would have every thread read all of B.
    while (block_columns_ > arithmetic_.tile_columns && p_.combine == Combine::dot &&
           rows_ < columns_ && batch_.numel() * column_blocks_ < 4 * team) {
      block_columns_ -= arithmetic_.tile_columns;
      column_blocks_ = ceil_div(columns_, block_columns_);
    }
    if (tiles_ == 1 && batch_.numel() == 1 && arithmetic_.repeats) {
      column_blocks_ = std::min(round_up(column_blocks_, team), ceil_div(columns_, kPanel));
    }
    const int64_t others = batch_.numel() * column_blocks_;
    const int64_t stageable =
        StagedRows::serve(p_) ? StagedRows::kMostWords / (kTileRows * b_rows_) : kBlockTiles;
    row_blocks_ =
        even_row_blocks(tiles_, std::clamp<int64_t>(stageable, 8, kBlockTiles), others, team);
    if (batch_.numel() == 1 && is_split_by_rows(rows_, b_rows_, columns_)) {
      row_blocks_ = std::min(round_up(row_blocks_, team), tiles_);
    }
    blocks_ = others * row_blocks_;
    tasks_ = std::min(blocks_, worthwhile / team * team);
  }

  /// Blocks are whole tiles of the microkernel, and passes are no deeper than they would be.
  void follow(const Tiling& tiling) {
    enum Axis : std::int8_t { kDepth = -3, kRows, kColumns };
    if (const auto depth = tiling.tile(kDepth); depth && p_.int16_depth == 0) {
      passes_ = plan_passes(1, b_rows_, 1, std::min(*depth, kPassDepth));
    }
    if (const auto rows = tiling.tile(kRows))
      row_blocks_ = std::min(tiles_, ceil_div(rows_, *rows));
    if (const auto columns = tiling.tile(kColumns)) {
      block_columns_ = round_up(std::min(*columns, columns_), kTileColumns);
    }
    column_blocks_ = ceil_div(columns_, block_columns_);
    blocks_ = batch_.numel() * row_blocks_ * column_blocks_;
    const auto place = [&](Axis axis) {
      return std::ranges::find(tiling.axes, axis) - tiling.axes.begin();
    };
    columns_first_ = place(kColumns) < place(kRows);
    const bool by_bands = tiling.parallel == place(columns_first_ ? kColumns : kRows);
    tasks_ = by_bands ? blocks_ / (columns_first_ ? row_blocks_ : column_blocks_)
                      : std::clamp<int64_t>(flops() / kTaskFlops, 1, blocks_);
  }

  Range rows_of(const Block& block) const {
    return {even_part(rows_, tiles_, block.tiles.begin).begin,
            even_part(rows_, tiles_, block.tiles.end - 1).end};
  }

  int64_t staged_bytes() const { return staged_ ? staged_->bytes() : 0; }

  int64_t packing_bytes() const {
    if (arithmetic_.sort != nullptr) {
      return round_up(block_columns_ / kPanel * int64_t{sizeof(SortedPanel)}, kCacheLine);
    }
    const bool in_place = p_.packed && arithmetic_.widen == nullptr;
    return in_place ? 0 : passes_.front().b_rows() * block_columns_ * kFloat;
  }

  // Integer sums wait in the scratch memory: up to two strips, or a block if there are more passes.
  int64_t sums_stride() const { return round_up(std::min(block_columns_, columns_), kPanel); }
  int64_t sums_bytes() const {
    const int64_t tiles = passes_.size() > 1
                              ? ceil_div(tiles_, row_blocks_)
                              : 2 * ceil_div(kStripFloats, kTileRows * sums_stride());
    return epilogue_.of_integers() ? tiles * kTileRows * sums_stride() * kFloat : 0;
  }

  Range columns_of(int64_t block) const {
    if (!arithmetic_.repeats || !p_.tiling.empty())
      return block_part(columns_, block_columns_, block);
    const Range panels = even_part(ceil_div(columns_, kPanel), column_blocks_, block);
    return {panels.begin * kPanel, std::min(panels.end * kPanel, columns_)};
  }

  Block locate(int64_t index, const Task& task) const {
    if (columns_first_) {
      const int64_t within = index % (row_blocks_ * column_blocks_);
      index += within % row_blocks_ * column_blocks_ + within / row_blocks_ - within;
    }
    const int64_t band = index / column_blocks_;
    std::array<int64_t, kMaxOperands> offsets;
    batch_.locate(band / row_blocks_, offsets.data());
    Block block;
    block.tiles = even_part(tiles_, row_blocks_, band % row_blocks_);
    block.columns = columns_of(index % column_blocks_);
    block.a = task.operand<float>(kA) + offsets[kA];
    block.b = task.operand<float>(kB) + offsets[kB] / (p_.weights.bits() == 16 ? 2 : 1);
    const auto plane = [&](int operand, const Layout& layout, int64_t size) {
      const Plane whole{task.data[operand] + offsets[operand] * size,
                        layout.strides[layout.rank() - 2], layout.strides.back()};
      return whole.from(0, block.columns.begin, size);
    };
    block.planes[0] = plane(kC, p_.c, epilogue_.result_size());
    for (int i = 0; i < count(p_.extras); ++i) {
      block.planes[1 + i] = plane(kFirstExtra + i, p_.extras[i], epilogue_.size(i));
    }
    return block;
  }

  const float* packed_b(const Block& block, int64_t column, const Pass& pass) const {
    return block.b + column / kPanel * panel_words_ + p_.weights.words(pass.first_b_row);
  }

  void pack_b(float* panels, const Plane& b, const Pass& pass, int64_t columns) const {
    if (p_.b_taps.empty()) {
      pack_from_afar(panels, b.from(pass.first_b_row, 0, kFloat), pass.b_rows(), columns);
      return;
    }
    for (int64_t column = 0; column < columns; column += kPanel) {
      for (int64_t tap = pass.taps.begin; tap < pass.taps.end; ++tap) {
        Plane part = b.from(pass.depth.begin, column, kFloat);
        part.data += p_.b_taps[tap] * kFloat;
        pack_panels(panels, part, pass.depth.size(), std::min(kPanel, columns - column));
        panels += pass.depth.size() * kPanel;
      }
    }
  }

  /// Points the tile at B, packing it first if need be. Returns how many floats of each panel at
  /// `tile.ahead` the pass should prefetch.
  int64_t point_at_b(Tile& tile, const Block& block, int pass, std::byte* scratch) const {
    const Pass& now = passes_[pass];
    auto* panels = reinterpret_cast<float*>(scratch);
    if (!p_.packed) {
      const Plane b{reinterpret_cast<std::byte*>(const_cast<float*>(block.b)),
                    p_.b.strides[p_.b.rank() - 2], p_.b.strides.back()};
      pack_b(panels, b.from(0, block.columns.begin, kFloat), now, block.columns.size());
      tile.ahead = tile.b = panels;
      tile.panel_stride = now.b_rows() * kPanel;
      if (!p_.prefetches || b.row_stride != 1 || b.column_stride != b_rows_) return 0;
      // B is stored by columns, so its next block is one run, of which each pass takes a share.
      tile.ahead =
          block.b + block.columns.end % columns_ * b_rows_ + block.columns.size() * now.first_b_row;
      return tile.panel_stride;
    }
    tile.b = packed_b(block, block.columns.begin, now);
    tile.panel_stride = panel_words_;
    if (arithmetic_.widen != nullptr) {
      arithmetic_.widen(panels, tile, now.b_rows());
      tile.b = panels;
      tile.panel_stride = now.b_rows() * kPanel;
      // Prefetches have the stride of the wide panels, so they take the next block as one run.
      tile.ahead = packed_b(block, block.columns.end % columns_, passes_.front()) +
                   block_columns_ / kPanel * p_.weights.words(now.first_b_row);
      return p_.prefetches ? tile.panel_stride : 0;
    }
    if (arithmetic_.sort != nullptr) {
      arithmetic_.sort(reinterpret_cast<SortedPanel*>(scratch), tile, now.b_rows());
      tile.b = panels;
    }
    const bool last = pass + 1 == count(passes_);
    const Pass& next = passes_[last ? 0 : pass + 1];
    tile.ahead = packed_b(block, last ? block.columns.end % columns_ : block.columns.begin, next);
    // A single tile reads B as fast as memory gives it, and prefetches only get in the way.
    return p_.prefetches && tiles_ > 1 ? p_.weights.words(next.b_rows()) : 0;
  }

  static void point_at_rows(Tile& tile, WindowRows::Table& table, const float* first,
                            int64_t row_stride, int64_t most) {
    for (int64_t r = 0; r < tile.rows; ++r) table.taps[r] = first + r * row_stride;
    tile.a = table.taps.data();
    tile.repeats = most;
    tile.a_advance = tile.rows * row_stride;
  }

  /// Points the tile at A, and at up to `most` tiles if they follow evenly.
  void point_at_a(Tile& tile, WindowRows::Table& table, const Block& block, const Pass& pass,
                  int64_t first_row, int64_t most) const {
    if (p_.window) {
      p_.window->point(tile, table, block.a, first_row, pass.taps, pass.depth, most);
      return;
    }
    tile.a_stride = p_.a.strides.back();
    const int64_t row_stride = p_.a.strides[p_.a.rank() - 2];
    point_at_rows(tile, table, block.a + pass.depth.begin * tile.a_stride + first_row * row_stride,
                  row_stride, most);
  }

  void run_pass(const Block& block, int pass, const Task& task) const {
    const Pass& now = passes_[pass];
    const bool last = pass + 1 == count(passes_);
    Tile tile{.columns = block.columns.size(),
              .depth = now.depth.size(),
              .int16_depth = now.share_of(p_.int16_depth),
              .weights = &p_.weights};
    const float* const staged = staged_ ? staged_->first_row(task.scratch, pass) : nullptr;
    std::byte* scratch = task.scratch + staged_bytes();
    const int64_t to_prefetch = point_at_b(tile, block, pass, scratch);
    const int64_t steps = std::max<int64_t>(now.b_rows() / arithmetic_.step_rows, 1);
    tile.ahead_step = ahead_step_for(to_prefetch, block.tiles.size(), steps);
    tile.fetches_c = p_.prefetches && now.b_rows() >= 32 && !epilogue_.of_integers();
    if (p_.paired) tile.survey = staged_->survey(task, pass).record(block.columns.begin / kPanel);
    const float* const ahead = tile.ahead;
    const float* const b = tile.b;

    // The tiles are those of even_part, without its divisions.
    const int64_t short_tile = rows_ / tiles_;
    const int64_t long_tiles = rows_ % tiles_;
    const int64_t first_row = rows_of(block).begin;
    const std::optional<IntegerEpilogue>& integer = epilogue_.of_integers();
    // With AVX-512 a block is often one tile wide, and then reads each row of A once.
    const bool rereads = tile.columns > arithmetic_.tile_columns || cpu().isa != Isa::avx512;
    const int64_t strip_rows =
        kStripFloats / std::max(integer ? sums_stride() : tile.columns, rereads ? tile.depth : 1);
    const int64_t strip = arithmetic_.repeats ? std::max<int64_t>(strip_rows / kTileRows, 1) : 1;
    const auto planes_at = [&](int64_t row) {
      Epilogue::Planes planes;
      planes[0] = block.planes[0].from(row, 0, epilogue_.result_size());
      for (int i = 0; i < count(p_.extras); ++i) {
        planes[1 + i] = block.planes[1 + i].from(row, 0, epilogue_.size(i));
      }
      return planes;
    };
    scratch += packing_bytes();
    WindowRows::Table table;
    Range unfinished{first_row, first_row};
    const auto sums_at = [&](int64_t row) {
      const Plane sums{scratch + epilogue_.scratch_bytes(), sums_stride(), 1};
      return sums.from(row - (passes_.size() > 1 ? first_row : unfinished.begin), 0, kFloat);
    };
    for (int64_t index = block.tiles.begin; index < block.tiles.end; index += tile.repeats) {
      const int64_t row = unfinished.end;
      tile.rows = short_tile + (index < long_tiles ? 1 : 0);
      tile.turn = index - block.tiles.begin;
      const int64_t prefetched = tile.turn * steps * tile.ahead_step;
      if (prefetched < to_prefetch) {
        tile.ahead = ahead + prefetched;
      } else {
        tile.ahead = tile.b;
        tile.ahead_step = 0;
      }
      const int64_t alike = std::min(block.tiles.end, index < long_tiles ? long_tiles : tiles_);
      const int64_t most = std::min(strip, alike - index);
      if (staged_) {
        point_at_rows(tile, table, staged + (row - first_row) * staged_->pitch(), staged_->pitch(),
                      most);
      } else {
        point_at_a(tile, table, block, now, row, most);
        tile.b = b + table.skipped * tile.depth * kPanel;
      }
      unfinished.end += tile.rows * tile.repeats;
      if (integer) {
        tile.c = sums_at(row).as<float>();
        tile.c_stride = sums_stride();
        tile.addends[0] = {pass > 0 ? tile.c : nullptr, tile.c_stride};
      } else {
        epilogue_.configure(tile, planes_at(row).data(), pass == 0, last);
      }
      arithmetic_.microkernel(tile);
      const bool due =
          2 * unfinished.size() >= strip_rows || index + tile.repeats == block.tiles.end;
      if (!last || !due) continue;
      const Epilogue::Planes planes = planes_at(unfinished.begin);
      if (integer) {
        integer->finish(sums_at(unfinished.begin), planes.data(), unfinished.size(), tile.columns,
                        scratch);
      } else {
        epilogue_.finish(planes.data(), unfinished.size(), tile.columns, scratch);
      }
      unfinished.begin = unfinished.end;
    }
  }

  Product p_;
  Epilogue epilogue_;
  Arithmetic arithmetic_;
  int64_t rows_, columns_, tiles_;
  MergedAxes batch_;
  std::vector<Pass> passes_;
  std::optional<StagedRows> staged_;
  int64_t b_rows_, panel_words_, block_columns_;
  int64_t column_blocks_ = 1, row_blocks_ = 1, blocks_ = 1, tasks_ = 1;
  bool columns_first_ = false;  // Whether the next block is the one below.
};

}  // namespace

Kernel product_kernel(std::string_view name, Product product, Epilogue epilogue, int threads) {
  const bool stages = StagedRows::serve(product);
  const bool matrix = product.combine == Combine::dot;
  const auto engine =
      std::make_shared<const Engine>(std::move(product), std::move(epilogue), threads);
  return {.name = name,
          .tasks = engine->tasks(),
          .scratch_bytes = engine->scratch_bytes(),
          .flops = engine->flops() * engine->arithmetic().word_values,
          .run = [engine](const Task& task) { engine->run(task); },
          .algorithm = engine->arithmetic().algorithm,
          .compute = engine->arithmetic().compute,
          .matrix = matrix,
          .loops = [&described = *engine] { return described.describe(); },
          .remembers = stages};
}

}  // namespace tilecast
