// Kernels with a thread for each few elements: expressions, strided copies and gathers.
#include <algorithm>
#include <bit>

#include "cuda/indexing.h"
#include "cuda/kernels.h"

namespace tilecast::cuda {
namespace {

struct Mapping {
  std::string_view name;
  Expr expr;
  std::span<const Layout> layouts;
  std::span<const DType> dtypes;
  const Lookup* lookup = nullptr;  ///< With one, the first input is moved on by the second.

  int operands() const { return count(layouts); }
  int64_t flops() const {
    const auto computes = [](const Instruction& step) { return step.fn > Fn::cast; };
    return layouts[0].numel() * std::ranges::count_if(expr.code(), computes);
  }
};

/// Walks the output's order. Each thread loads all its packs first, so that they are under way
/// together.
Kernel straight_kernel(const Mapping& map, const MergedAxes& elements) {
  const Lookup* const lookup = map.lookup;
  std::vector<Pitch> pitches;
  pitches.reserve(elements.strides.size());
  for (const Dims& strides : elements.strides) {
    pitches.emplace_back(strides,
                         lookup != nullptr && count(pitches) == 1 ? lookup->axis.stride : 0);
  }
  const bool scattered = lookup != nullptr && pitches[2].inner != 0;
  const std::span<const DType> packed = lookup != nullptr ? map.dtypes.first(2) : map.dtypes;
  const int width = scattered ? 1 : pack_width(elements.shape.back(), packed, pitches[0]);
  const MergedAxes axes = in_packs(elements, width);
  const bool thin = width * size_of(map.dtypes[0]) < 16;
  const int each = axes.numel() < 4 * kFullGrid ? 1 : thin || lookup != nullptr ? 4 : 2;
  const auto width_of = [&](int i) { return lookup != nullptr && i == 2 ? 1 : width; };

  Source source(map.name, map.dtypes);
  source.cover(map.layouts);
  if (lookup != nullptr) source.cover({{Layout::dense({lookup->table_span})}});
  source.line("const I first = I(blockIdx.x) * (kThreads * {}) + I(threadIdx.x);", each);
  source.line("I to[{0}], from[{0}];", each);
  for (int i = 1; i < map.operands(); ++i) {
    source.line("Pack<{}, {}> x{}[{}] = {{}};", stored_type(map.dtypes[i]), width_of(i), i, each);
  }
  const std::string size = source.number(axes.numel());
  const auto for_each_pack = [&] {
    source.repeat("u", each);
    source.open("if (const I pack = first + u * kThreads; pack < {})", size);
  };
  for_each_pack();
  const Names at = source.unravel("pack", axes.shape);
  source.line("to[u] = {};", source.offset(at, axes.strides[0]));
  for (int i = 1; i < map.operands(); ++i) {
    const std::string offset = source.offset(at, axes.strides[i]);
    if (lookup != nullptr && i == 1) {
      source.line("from[u] = {};", offset);
    } else {
      source.line("x{}[u] = {};", i, source.load(i, offset, width_of(i), pitches[i]));
    }
  }
  source.close(2);
  if (lookup != nullptr) {
    for_each_pack();
    const std::string found = open_if_in_range(source, lookup->axis, "x2[u].of[0]");
    source.line("x1[u] = {};", source.load(1, "from[u] + " + found, width, pitches[1]));
    source.close(3);
  }
  for_each_pack();
  source.line("Pack<{}, {}> y;", stored_type(map.dtypes[0]), width);
  source.repeat("v", width);
  source.line("y.of[v] = {};",
              source.map(map.expr, [](int i) { return fmt::format("x{}[u].of[v]", i + 1); }));
  source.close();
  source.store("to[u]", width, pitches[0], "y");
  source.close(2);
  return source.kernel(ceil_div(axes.numel(), int64_t{kBlock} * each), map.flops());
}

/// The axis along which an operand's elements are closest, or -1 if it has only one.
int innermost(const Dims& strides) {
  int best = -1;
  for (int axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis] != 0 && (best < 0 || std::abs(strides[axis]) <= std::abs(strides[best]))) {
      best = axis;
    }
  }
  return best;
}

/// The axis that the largest input which lies across the output runs along, or -1.
int crossing_axis(const Mapping& map, const MergedAxes& axes) {
  // Smaller planes are within the few cache lines that a warp reads anyway.
  constexpr int64_t kSmallestPlane = 256;
  const int last = axes.shape.size() - 1;
  int found = -1;
  int64_t most = 0;
  for (int i = 1; i < map.operands(); ++i) {
    const int axis = innermost(axes.strides[i]);
    const int64_t size = distinct_elements(map.layouts[i]);
    if (axis < 0 || axis == last || axes.strides[i][last] == 0 || size <= most) continue;
    if (axes.shape[axis] * axes.shape[last] < kSmallestPlane) continue;
    found = axis;
    most = size;
  }
  return found;
}

/// The columns and rows of a tile of about `elements`. A short side is taken whole.
std::pair<int64_t, int64_t> tile_of(int64_t columns, int64_t rows, int64_t elements) {
  const auto side = [](int64_t size, int64_t most) {
    const auto room = static_cast<int64_t>(std::bit_floor<std::uint64_t>(most));
    return std::min(room,
                    size <= 16 ? size : static_cast<int64_t>(std::bit_ceil<std::uint64_t>(size)));
  };
  const int64_t tall = side(rows, std::max<int64_t>(elements / side(columns, 64), 1));
  return {side(columns, elements / tall), tall};
}

/// Turns the inputs that run along `across` in shared memory, so that all access is coalesced.
Kernel crossed_kernel(const Mapping& map, MergedAxes axes, int across) {
  std::vector<int> turned;
  int64_t bytes = 0;
  for (int i = 1; i < map.operands(); ++i) {
    if (innermost(axes.strides[i]) != across || axes.strides[i].back() == 0) continue;
    turned.push_back(i);
    bytes += std::max<int64_t>(size_of(map.dtypes[i]), 2);
  }
  const int64_t elements = (axes.numel() < 16 * kFullGrid ? 4096 : 16384) / bytes;
  std::vector<int64_t> column_strides;
  std::vector<int64_t> row_strides;
  const int64_t columns = axes.take(axes.shape.size() - 1, column_strides);
  const int64_t rows = axes.take(across, row_strides);
  const auto [wide, tall] = tile_of(columns, rows, elements);
  const int64_t each = ceil_div(wide * tall, kBlock);

  Source source(map.name, map.dtypes);
  source.cover(map.layouts);
  const Dims tiles = axes.shape + Dims{ceil_div(rows, tall), ceil_div(columns, wide)};
  const Names at = source.unravel("I(blockIdx.x)", tiles);
  source.line("const I row = {} * {}, column = {} * {};", at[at.size() - 2], tall, at.back(), wide);
  source.line("const I rows = fn::min<I>({} - row, {});", source.number(rows), tall);
  source.line("const I columns = fn::min<I>({} - column, {});", source.number(columns), wide);
  Names elements_at;
  for (int i = 0; i < map.operands(); ++i) {
    const Dims steps{row_strides[i], column_strides[i]};
    const std::string outer = source.offset(at, axes.strides[i]);
    const std::string corner = source.define(
        "auto", fmt::format("p{} + {} + {}", i, outer, source.offset({"row", "column"}, steps)));
    elements_at.push_back(fmt::format("{}[{}]", corner, source.offset({"r", "c"}, steps)));
  }
  const auto for_each_element = [&, wide = wide, tall = tall](bool downwards) {
    source.repeat("u", each);
    source.line("const unsigned e = threadIdx.x + u * kThreads;");
    downwards ? source.line("const int r = e % {0}, c = e / {0};", tall)
              : source.line("const int c = e % {0}, r = e / {0};", wide);
    source.open("if (r < rows && c < columns)");
  };
  for (const int i : turned) {
    const std::string type = stored_type(map.dtypes[i]);
    // An odd number of words to a line keeps a warp's reads in different banks.
    const int64_t word = std::max<int64_t>(4 / size_of(map.dtypes[i]), 1);
    source.line("__shared__ {} tile{}[{}][{}];", type, i, wide, (ceil_div(tall, word) | 1) * word);
    source.line("{} x{}[{}];", type, i, each);
    for_each_element(true);
    source.line("x{}[u] = {};", i, elements_at[i]);
    source.close(2);
    for_each_element(true);
    source.line("tile{0}[c][r] = x{0}[u];", i);
    source.close(2);
  }
  source.line("__syncthreads();");
  for_each_element(false);
  const std::string value = source.map(map.expr, [&](int input) {
    const int i = input + 1;
    return std::ranges::contains(turned, i) ? fmt::format("tile{}[c][r]", i) : elements_at[i];
  });
  source.line("{} = {};", elements_at[0], value);
  source.close(2);
  return source.kernel(product(tiles), map.flops());
}

/// Data moves by element size.
DType bits_of(int64_t size) {
  return size == 1   ? DType::uint8
         : size == 2 ? DType::uint16
         : size == 4 ? DType::int32
                     : DType::int64;
}

}  // namespace

Kernel map_kernel(std::string_view name, const Expr& expr, std::span<const Layout> layouts,
                  std::span<const DType> dtypes) {
  const Mapping map{name, expr, layouts, dtypes};
  const MergedAxes axes = with_an_axis(MergedAxes(layouts));
  const int across = crossing_axis(map, axes);
  return across < 0 ? straight_kernel(map, axes) : crossed_kernel(map, axes, across);
}

Kernel copy_kernel(const Layout& to, const Layout& from, int64_t element_size) {
  const DType bits = bits_of(element_size);
  return map_kernel("copy", Expr::input(0, bits), std::array{to, from}, std::array{bits, bits});
}

Kernel gather_kernel(const Lookup& lookup, int64_t element_size) {
  const DType bits = bits_of(element_size);
  const std::array layouts{lookup.plain, lookup.table, lookup.indices};
  const std::array dtypes{bits, bits, DType::int64};
  Kernel kernel = straight_kernel({"gather", Expr::input(0, bits), layouts, dtypes, &lookup},
                                  with_an_axis(MergedAxes(layouts)));
  kernel.bytes = 2 * lookup.plain.numel() * element_size + 8 * distinct_elements(lookup.indices);
  return kernel;
}

}  // namespace tilecast::cuda
