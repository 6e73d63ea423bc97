// Winograd convolution for 3 by 3 filters with a stride of 1.
//
// A block is some tiles of the image by some output channels. It transforms its tiles, multiplies
// them at each position, and transforms the sums back, all within one core's cache. A tile with an
// outlier is computed directly instead, since the transforms would spread its rounding errors, or
// its NaN, to outputs that do not depend on it.
#include "kernels/winograd.h"

#include <algorithm>
#include <memory>

#include "base/cpu.h"
#include "base/float_mode.h"
#include "kernels/quantize.h"
#include "kernels/winograd_transforms.h"

namespace tilecast {
namespace {

constexpr int64_t kFloat = sizeof(float);
constexpr int64_t kMostTiles = 8 * kTileRows;
// Of a tile's energy to an anchor's. An error of a few 1e-8 of a value 256 times the anchor's norm
// is near 1e-5 of the outputs there. With int16 it is 1e-4 of a value 16 times as large.
constexpr float kWidestRatio = 65536;
constexpr float kWidestInt16Ratio = 256;

enum OperandIndex : std::uint8_t { kC, kImage, kTransformed, kFirstExtra };

int64_t positions_of(int64_t m) { return (m + 2) * (m + 2); }

class Convolver {
 public:
  Convolver(Winograd winograd, Epilogue epilogue, int threads)
      : w_(std::move(winograd)),
        epilogue_(std::move(epilogue)),
        m_(w_.form.m),
        transforms_(winograd_transforms(m_)),
        direct_(WindowRows::by_pixel(w_.image, w_.window, 0)),
        channels_(w_.image.shape[1]),
        depth_(w_.form.int16 ? quantized_words(channels_) : channels_),
        pitch_(round_up(depth_, kPanel)),
        columns_(w_.c.shape.back()),
        positions_(positions_of(m_)),
        down_(ceil_div(w_.window.output[0], m_)),
        across_(ceil_div(w_.window.output[1], m_)),
        tiles_(w_.image.shape[0] * down_ * across_),
        zeros_(channels_) {
    // Filters that fit in L2 share it with a small block. Larger ones are read from further away,
    // once for each block, which a large block makes up for.
    const bool filters_stay = positions_ * depth_ * columns_ * kFloat <= cpu().l2_bytes * 3 / 4;
    const int64_t most = filters_stay ? 2 * kTileRows : kMostTiles;
    const int64_t team = std::clamp<int64_t>(flops() / kTaskFlops, 1, threads);
    tile_blocks_ = ceil_div(tiles_, most);
    // Threads that share tiles each transform them, which is cheaper than each reading all filters.
    if (tile_blocks_ % team != 0 && tile_blocks_ < 4 * team) {
      column_parts_ = std::min(team, ceil_div(columns_, kTileColumns));
    }
    tile_blocks_ = even_row_blocks(tiles_, most, column_parts_, team);
    // The extra line keeps the positions out of each other's cache sets.
    input_stride_ = ceil_div(tiles_, tile_blocks_) * pitch_ + kPanel;
    sum_stride_ = ceil_div(tiles_, tile_blocks_) * kTileColumns + kPanel;
  }

  int64_t tasks() const { return tile_blocks_ * column_parts_; }
  int64_t flops() const { return 2 * positions_ * tiles_ * channels_ * columns_; }
  int64_t scratch_bytes() const { return own_bytes() + epilogue_.scratch_bytes(); }

  void run(const Task& task) const {
    const FloatMode mode(Denormals::flush);
    const Range tiles = even_part(tiles_, tile_blocks_, task.index / column_parts_);
    const Range blocks =
        even_part(ceil_div(columns_, kTileColumns), column_parts_, task.index % column_parts_);
    auto* inputs = reinterpret_cast<float*>(task.scratch);
    float* sums = inputs + positions_ * input_stride_;
    std::array<Place, kMostTiles> places;
    for (int64_t i = 0; i < tiles.size(); ++i) {
      places[i] = place_of(tiles.begin + i);
      places[i].tame =
          transform(inputs + i * pitch_, places[i], sums + positions_ * sum_stride_, task);
    }
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      const Range columns = block_part(columns_, kTileColumns, block);
      const int64_t next = (block + 1 < blocks.end ? block + 1 : blocks.begin) * kTileColumns;
      multiply(sums, inputs, task.operand<float>(kTransformed), tiles.size(), columns, next);
      for (int64_t i = 0, run = 0; i < tiles.size(); i += run) {
        run = std::min(tiles.size() - i, across_ - (tiles.begin + i) % across_);
        emit(std::span(places).subspan(i, run), sums + i * kTileColumns, columns, task);
      }
    }
  }

 private:
  struct Place {
    int64_t image, y, x;  ///< Of the tile's first output.
    bool tame;
  };

  /// Of a tile that waits to be quantised.
  int64_t spare_stride() const { return w_.form.int16 ? round_up(channels_, kPanel) + kPanel : 0; }
  int64_t own_bytes() const {
    return positions_ * (input_stride_ + sum_stride_ + spare_stride()) * kFloat;
  }

  /// Returns whether the tile is tame.
  bool transform(float* out, const Place& place, float* spare, const Task& task) const {
    const float* importance = task.operand<float>(kFirstExtra + count(w_.extras) + 1);
    const WinogradTransforms::Pixels pixels = pixels_of(place, task);
    if (!w_.form.int16)
      return transforms_.input(out, input_stride_, pixels, importance, channels_, kWidestRatio);
    const bool tame =
        transforms_.input(spare, spare_stride(), pixels, importance, channels_, kWidestInt16Ratio);
    quantize_rows({out, input_stride_, spare, spare_stride(), positions_, channels_, importance});
    return tame;
  }

  Place place_of(int64_t tile) const {
    const int64_t band = tile / across_;
    return {band / down_, band % down_ * m_, tile % across_ * m_};
  }

  WinogradTransforms::Pixels pixels_of(const Place& place, const Task& task) const {
    const Dims& strides = w_.image.strides;
    const int64_t height = w_.image.shape[2];
    const int64_t width = w_.image.shape[3];
    const float* image = task.operand<float>(kImage) + place.image * strides[0];
    const int64_t top = place.y - w_.window.pads_before[0];
    const int64_t left = place.x - w_.window.pads_before[1];
    WinogradTransforms::Pixels pixels;
    const float** entry = pixels.all.data();
    for (int64_t y = top; y < top + m_ + 2; ++y) {
      for (int64_t x = left; x < left + m_ + 2; ++x) {
        const bool inside = 0 <= y && y < height && 0 <= x && x < width;
        *entry++ = inside ? image + y * strides[2] + x * strides[3] : zeros_.data();
      }
    }
    // Rows 2 and m - 1 between them lie in the three that each output reads. Moved back into the
    // image, an anchor still lies in the field of each output that exists.
    for (int i = 0; i < 4; ++i) {
      const int64_t y = std::clamp<int64_t>(top + (i / 2 == 0 ? 2 : m_ - 1), 0, height - 1);
      const int64_t x = std::clamp<int64_t>(left + (i % 2 == 0 ? 2 : m_ - 1), 0, width - 1);
      pixels.anchors[i] = image + y * strides[2] + x * strides[3];
    }
    return pixels;
  }

  /// The products at each position. Meanwhile the filters of the next are prefetched, or those of
  /// the first position from `next_column` on.
  void multiply(float* sums, const float* inputs, const float* filters, int64_t tiles,
                Range columns, int64_t next_column) const {
    const int64_t size = depth_ * kPanel;
    const int64_t groups = ceil_div(tiles, kTileRows);
    const int64_t shorter = tiles / groups;
    const int64_t longer = tiles % groups;
    std::array<const float*, kTileRows> starts;
    Tile tile{.columns = round_up(columns.size(), kPanel),
              .a = starts.data(),
              .depth = depth_,
              .int16_depth = w_.form.int16 ? depth_ : 0,
              .b = filters + columns.begin * depth_ * positions_,
              .panel_stride = positions_ * size,
              .ahead_step = w_.prefetches ? ahead_step_for(size, groups, depth_) : 0,
              .c_stride = kTileColumns};
    for (int64_t position = 0; position < positions_; ++position, tile.b += size) {
      const float* next =
          position + 1 < positions_ ? tile.b + size : filters + next_column * depth_ * positions_;
      // The longer groups of rows come first, and those of one length take one call.
      for (int64_t group = 0, row = 0; group < groups; group += tile.repeats) {
        tile.rows = shorter + (group < longer ? 1 : 0);
        tile.repeats = group < longer ? longer : groups - longer;
        tile.a_advance = tile.rows * pitch_;
        for (int64_t r = 0; r < tile.rows; ++r) {
          starts[r] = inputs + position * input_stride_ + (row + r) * pitch_;
        }
        tile.turn = group;
        tile.ahead = next + group * depth_ * tile.ahead_step;
        tile.c = sums + position * sum_stride_ + row * kTileColumns;
        product_(tile);
        row += tile.rows * tile.repeats;
      }
    }
  }

  int64_t pixel_at(const Place& place, int64_t line) const {
    return (place.image * w_.window.output[0] + place.y + line) * w_.window.output[1] + place.x;
  }
  Epilogue::Planes planes_at(int64_t pixel, Range columns, const Task& task) const {
    return epilogue_.planes_at(task.data[kC], w_.c, task.data + kFirstExtra, w_.extras, pixel,
                               columns.begin);
  }

  /// Writes the outputs of tiles that lie side by side, with the epilogue.
  void emit(std::span<const Place> places, const float* sums, Range columns,
            const Task& task) const {
    const int64_t line_count = std::min(m_, w_.window.output[0] - places[0].y);
    std::array<Tile, 4> lines;
    int64_t pixels = 0;
    for (const Place& place : places) {
      const int64_t width = std::min(m_, w_.window.output[1] - place.x);
      for (int64_t y = 0; y < line_count; ++y) {
        lines[y].rows = width;
        lines[y].columns = columns.size();
        epilogue_.configure(lines[y], planes_at(pixel_at(place, y), columns, task).data(), true,
                            true);
        if (!place.tame) convolve_directly(lines[y], pixel_at(place, y), columns, task);
      }
      if (place.tame) transforms_.output(sums, sum_stride_, std::span(lines).first(line_count));
      sums += kTileColumns;
      pixels += width;
    }
    for (int64_t y = 0; y < line_count; ++y) {
      epilogue_.finish(planes_at(pixel_at(places[0], y), columns, task).data(), pixels,
                       columns.size(), task.scratch + own_bytes());
    }
  }

  void convolve_directly(Tile& line, int64_t first_pixel, Range columns, const Task& task) const {
    WindowRows::Table table;
    direct_.point(line, table, task.operand<float>(kImage), first_pixel, {0, direct_.taps()},
                  {0, channels_});
    line.depth = channels_;
    line.panel_stride = direct_.taps() * channels_ * kPanel;
    line.ahead = line.b = task.operand<float>(kFirstExtra + count(w_.extras)) +
                          columns.begin / kPanel * line.panel_stride;
    dot_(line);
  }

  Winograd w_;
  Epilogue epilogue_;
  int64_t m_;
  WinogradTransforms transforms_;
  Microkernel dot_ = microkernel(Combine::dot);
  Microkernel product_ = w_.form.int16 ? microkernel_int16() : dot_;
  WindowRows direct_;
  int64_t channels_, depth_, pitch_, columns_, positions_, down_, across_, tiles_;
  std::vector<float> zeros_;
  int64_t tile_blocks_, column_parts_ = 1, input_stride_, sum_stride_;
};

}  // namespace

WinogradForm best_winograd_form(const Dims& image, const WindowGeometry& window, int64_t columns,
                                bool constant, bool may_quantize) {
  // Costs are in multiply-adds. Transforming a value takes as long as this many, and so does
  // fetching a weight from memory, which goes on beside the arithmetic.
  constexpr int64_t kTransform = 10;
  const int64_t fetch = cpu().isa == Isa::avx512 ? 16 : 8;
  // A transformed weight is computed in float64, and goes to memory and back.
  const int64_t making = constant ? 0 : 6 * fetch;
  const int64_t channels = image[1];
  const int64_t weights = channels * round_up(columns, kPanel);
  // What an int16 multiply-add costs, in hundredths.
  const int64_t int16_cost = cpu().isa == Isa::avx512 ? 55 : 68;
  WinogradForm best;
  int64_t least = 9 * weights * std::max(image[0] * product(window.output), fetch) * 9 / 10;
  for (const auto [m, int16] : {WinogradForm{2}, WinogradForm{4}, WinogradForm{2, true}}) {
    if (int16 && !may_quantize) continue;
    const int64_t tiles = image[0] * ceil_div(window.output[0], m) * ceil_div(window.output[1], m);
    const int64_t cost =
        positions_of(m) *
        ((std::max(tiles, fetch) + making) * weights * (int16 ? int16_cost : 100) / 100 +
         kTransform * tiles *
             ((int16 ? 2 : 1) * round_up(channels, kPanel) + round_up(columns, kPanel)));
    if (cost >= least) continue;
    best = {m, int16};
    least = cost;
  }
  return best;
}

Kernel winograd_filter_kernel(int64_t m, int64_t panels, int64_t channels) {
  const int64_t size = channels * kPanel;
  return {.name = "winograd_filters",
          .tasks = panels,
          .run = [=, transform = winograd_transforms(m).filters](const Task& task) {
            transform(task.operand<float>(0) + task.index * positions_of(m) * size, size,
                      task.operand<float>(1) + task.index * 9 * size, channels);
          }};
}

Kernel winograd_kernel(Winograd winograd, Epilogue epilogue, int threads) {
  const bool int16 = winograd.form.int16;
  const std::string_view algorithm = int16                  ? "int16 winograd F(2,3)"
                                     : winograd.form.m == 2 ? "winograd F(2,3)"
                                                            : "winograd F(4,3)";
  int64_t floats = winograd.image.numel() + winograd.c.numel() +
                   positions_of(winograd.form.m) * winograd.image.shape[1] *
                       winograd.c.shape.back() / (int16 ? 2 : 1);
  for (const Layout& extra : winograd.extras) {
    floats += extra.strides[1] != 0 ? extra.numel() : extra.shape.back();
  }
  const auto convolver =
      std::make_shared<const Convolver>(std::move(winograd), std::move(epilogue), threads);
  return {.name = "conv",
          .tasks = convolver->tasks(),
          .scratch_bytes = convolver->scratch_bytes(),
          .flops = convolver->flops(),
          .run = [convolver](const Task& task) { convolver->run(task); },
          .algorithm = algorithm,
          .compute = int16 ? DType::int16 : DType::float32,
          .matrix = true,
          .bytes = floats * kFloat};
}

}  // namespace tilecast
