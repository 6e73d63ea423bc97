// Kernels that check indices, and that write at them.
#include "cuda/indexing.h"

#include <algorithm>
#include <bit>

#include "cuda/kernels.h"

namespace tilecast::cuda {
namespace {

/// Offsets are stored in 64 bits whatever the table's size, and so are computed in them.
Source resolving_source() {
  Source source("check_indices", std::array{DType::int64, DType::int64});
  source.cover({{Layout::dense({int64_t{1} << 32})}});
  return source;
}

Expr updated(Update update, DType dtype) {
  if (update == Update::replace) return Expr::input(1, dtype);
  constexpr std::array kOfNumbers{Fn::add, Fn::mul, Fn::max, Fn::min};
  constexpr std::array kOfBools{Fn::max, Fn::min, Fn::max, Fn::min};
  const auto& functions = dtype == DType::boolean ? kOfBools : kOfNumbers;
  return Expr::of_inputs(functions.at(static_cast<std::size_t>(update) - 1),
                         std::array{dtype, dtype});
}

}  // namespace

std::string open_if_in_range(Source& source, const IndexedAxis& axis, std::string_view index) {
  if (axis.size < 0) {
    // A replay goes on after the kernel that checked these has met a fault.
    source.open("if (fault == nullptr || fault->kind == Fault::none)");
    return fmt::format("I({})", index);
  }
  source.may_fault();
  const std::string size = source.number(axis.size);
  const std::string at = source.define(
      "I", fmt::format("position({}, {}, {}, {}, fault)", index, size, axis.wraps, axis.number));
  source.open("if ({} >= 0)", at);
  return source.offset({at}, {axis.stride});
}

Kernel offsets_kernel(int64_t tuples, const std::vector<IndexedAxis>& axes) {
  Source source = resolving_source();
  const std::string tuple = source.thread_below(tuples);
  source.line("I offset = 0;");
  for (int i = 0; i < count(axes); ++i) {
    const std::string index = fmt::format("p1[{} * {} + {}]", tuple, axes.size(), i);
    source.line("offset += {};", open_if_in_range(source, axes[i], index));
    source.close();
  }
  source.line("p0[{}] = offset;", tuple);
  return source.kernel_for(tuples);
}

Kernel unravel_kernel(int64_t size, const IndexedAxis& flat, const Layout& table) {
  Source source = resolving_source();
  const std::string i = source.thread_below(size);
  const IndexedAxis positions{flat.size, 1, flat.number, flat.wraps};
  const std::string at = open_if_in_range(source, positions, fmt::format("p1[{}]", i));
  source.line("p0[{}] = {};", i, source.offset(source.unravel(at, table.shape), table.strides));
  source.close();
  return source.kernel_for(size);
}

/// Updates may meet along the axes that the indices stand for. Each place of the table belongs to
/// one thread, which walks those axes in order, so no sum depends on timing.
Kernel scatter_kernel(Update update, DType dtype, const Lookup& lookup) {
  const std::array layouts{lookup.table, lookup.plain, lookup.indices};
  Dims apart;
  Dims meeting;
  for (int axis = 0; axis < lookup.table.rank(); ++axis) {
    (lookup.table.strides[axis] != 0 ? apart : meeting).push_back(axis);
  }
  const MergedAxes places(layouts, apart);
  const MergedAxes turns(layouts, meeting);
  const auto owners = static_cast<int64_t>(std::bit_floor<std::uint64_t>(std::clamp<int64_t>(
      std::min(kFullGrid / std::max<int64_t>(places.numel(), 1), turns.numel() / 4), 1, 4096)));

  Source source("scatter", std::array{dtype, dtype, DType::int64});
  source.cover(layouts);
  source.cover({{Layout::dense({lookup.table_span})}});
  const Names thread =
      source.unravel(source.thread_below(owners * places.numel()), {owners, places.numel()});
  const Names place = source.unravel(thread[1], places.shape);
  source.open("for (I turn = 0; turn < {}; ++turn)", source.number(turns.numel()));
  const Names turn = source.unravel("turn", turns.shape);
  const auto element = [&](int i, std::string_view more) {
    const std::string outer = source.offset(place, places.strides[i]);
    return fmt::format("p{}[{} + {} + {}]", i, outer, source.offset(turn, turns.strides[i]), more);
  };
  const std::string found = open_if_in_range(source, lookup.axis, element(2, "0"));
  source.open("if ((uint32({}) * 2654435761U >> 20 & {}) == {})", found, source.number(owners - 1),
              thread[0]);
  const Names values{element(0, found), element(1, "0")};
  source.line("{} = {};", values[0],
              source.map(updated(update, dtype), [&](int i) { return values[i]; }));
  source.close(3);
  return source.kernel_for(owners * places.numel());
}

}  // namespace tilecast::cuda
