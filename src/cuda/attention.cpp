// The generated attention kernel: its tiles, and how it reads its operands and scores.
#include <algorithm>
#include <numeric>

#include "cuda/kernels.h"
#include "cuda/libraries.h"
#include "cuda/source.h"

namespace tilecast::cuda {
namespace {

constexpr int kAttentionThreads = 128;

/// The sizes that attention.cuh works with. Depth and width are padded.
struct AttentionTiles {
  bool tensor_cores;
  int64_t depth, width;
  int64_t rows_each = 1;
  int64_t keys = 64;

  int64_t queries() const { return tensor_cores ? kAttentionThreads / 2 : 8 * rows_each; }
  int64_t shared_bytes() const {
    const int64_t weights = tensor_cores ? 0 : queries() * (keys + 4);
    return 4 * ((queries() + keys) * (depth + 4) + keys * (width + 4) + weights);
  }
};

AttentionTiles choose_tiles(const AttentionLayouts& layouts, int64_t heads, bool tensor_cores) {
  const int64_t depth = layouts.q.shape.back();
  const int64_t width = layouts.v.shape.back();
  const int64_t queries = layouts.q.shape[layouts.q.rank() - 2];
  // Larger heads would not leave the tensor cores' operands in registers.
  tensor_cores = tensor_cores && std::max(depth, width) <= 128 && queries >= 16;
  AttentionTiles tiles{tensor_cores, round_up(std::max<int64_t>(depth, 1), 8), round_up(width, 16)};
  while (tiles.keys > 16 && tiles.shared_bytes() > gpu().shared_bytes / (tensor_cores ? 1 : 2)) {
    tiles.keys /= 2;
  }
  check_supported(tiles.shared_bytes() <= gpu().shared_bytes,
                  "heads of {} and {} elements are too large for the GPU's attention", depth,
                  width);
  // A block costs its rows, and about two more for fetching the keys and values. One block alone
  // leaves a multiprocessor waiting for a third of its time.
  const auto cost = [&](const AttentionTiles& tried) {
    const int64_t blocks = heads * ceil_div(queries, tried.queries());
    return std::max<int64_t>(2 * ceil_div(blocks, gpu().multiprocessors), 3) *
           (tried.rows_each + 2);
  };
  for (AttentionTiles tried = tiles; !tensor_cores && ++tried.rows_each <= 8;) {
    const bool fits =
        tried.rows_each * tried.width <= 1024 && tried.shared_bytes() <= gpu().shared_bytes;
    if (fits && cost(tried) < cost(tiles)) tiles = tried;
  }
  return tiles;
}

}  // namespace

Kernel attention_kernel(const AttentionLayouts& layouts, DType dtype, const Expr& score,
                        AttentionGuard guard, bool tensor_cores) {
  const int rank = layouts.out.rank();
  std::vector<Layout> all{layouts.out, layouts.q,
                          layouts.k.permuted(order_with_last(rank, rank - 2)), layouts.v};
  all.append_range(layouts.extras);
  std::vector<DType> dtypes(all.size(), dtype);
  for (const auto& [fn, type, args, payload] : score.code()) {
    if (fn == Fn::input && payload > 0) dtypes[3 + payload] = type;
  }
  const MergedAxes heads(all, iota(rank - 2));
  const AttentionTiles tiles = choose_tiles(layouts, heads.numel(), tensor_cores);
  const int64_t queries = layouts.out.shape[rank - 2];
  const int64_t keys = layouts.k.shape.back();
  const Dims grid = heads.shape + Dims{ceil_div(queries, tiles.queries())};

  Source source("attention", dtypes, kAttentionThreads);
  source.cover(all);
  source.include("attention.cuh");
  const Names at = source.unravel("I(blockIdx.x)", grid);
  const auto plane = [&](int i) { return all[i].strides.slice(rank - 2, rank); };
  for (int i = 0; i < count(all); ++i) {
    source.line("auto* const head{0} = p{0} + {1};", i, source.offset(at, heads.strides[i]));
  }
  source.line("const auto widen = []({} x) {{ return {}; }};", stored_type(dtype),
              widened(dtype, "x"));
  for (int i = 1; i <= 3; ++i) {
    const Pitch pitch(heads.strides[i] + plane(i));
    const int width = std::min(4, pack_width(all[i].shape.back(), {&dtype, 1}, pitch));
    const std::string form = source.pack_form(i, width, pitch).substr(1);
    const std::string rows = source.number(plane(i)[0]);
    source.line("const auto rows{0} = rows_of<{1}, {2}(head{0}, {3}, {4}, widen);", i,
                all[i].shape.back(), form, rows, source.stride(plane(i)[1]));
  }
  source.open("const auto score = [&](float product, I query, I key)");
  source.line("return {};", source.map(score, [&](int i) {
    return i == 0 ? std::string("product")
                  : fmt::format("head{}[{}]", 3 + i, source.offset({"query", "key"}, plane(3 + i)));
  }));
  source.line("}};");
  source.open("const auto write = [&](I query, int column, float value)");
  source.line("if (column < {}) head0[{}] = {};", layouts.out.shape.back(),
              source.offset({"query", "column"}, plane(0)), narrowed(dtype, "value"));
  source.line("}};");
  const std::string query_count = source.number(queries);
  source.line(
      "attend<{}, {}, {}, {}, {}, Guard({})>({}, {}, {}, rows1, rows2, rows3, score, write);",
      tiles.tensor_cores ? "TensorTiles" : "ExactTiles", tiles.rows_each, tiles.keys, tiles.depth,
      tiles.width, static_cast<int>(guard), at.back(), query_count, source.number(keys));

  const int64_t flops =
      2 * heads.numel() * queries * keys * (layouts.q.shape.back() + layouts.v.shape.back());
  Kernel kernel = source.kernel(product(grid), flops, static_cast<int>(tiles.shared_bytes()));
  kernel.matrix = true;
  kernel.compute = DType::float32;
  if (tiles.tensor_cores) kernel.algorithm = "generated tf32";
  return kernel;
}

}  // namespace tilecast::cuda
