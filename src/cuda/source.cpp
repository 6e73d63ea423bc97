// Writing a kernel's text: its arguments, its indexing and its launch.
#include "cuda/source.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

#include "cuda/compiler.h"

namespace tilecast::cuda {
namespace {

struct Grid {
  unsigned blocks, threads, shared_bytes;
};

/// The kernel's one argument holds the operands, the Fault and then `numbers`.
Launcher launcher_of(std::shared_ptr<const Compiled> compiled, Grid grid, int operands,
                     std::vector<int64_t> numbers) {
  numbers.insert(numbers.begin(), operands + 1, 0);
  return [=, compiled = std::move(compiled), numbers = std::move(numbers)](const Task& task) {
    std::vector<int64_t> words = numbers;
    for (int i = 0; i < operands; ++i) words[i] = std::bit_cast<int64_t>(task.data[i]);
    words[operands] = std::bit_cast<int64_t>(task.launch->fault);
    std::size_t bytes = words.size() * sizeof(int64_t);
    std::array<void*, 5> arguments{CU_LAUNCH_PARAM_BUFFER_POINTER, words.data(),
                                   CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes, CU_LAUNCH_PARAM_END};
    TC_CALL(driver, cuLaunchKernel, compiled->function, grid.blocks, 1, 1, grid.threads, 1, 1,
            grid.shared_bytes, handle_of(task.launch->stream), nullptr, arguments.data());
  };
}

}  // namespace

Pitch::Pitch(const Dims& strides, int64_t other) : inner(strides.back()), outer(other) {
  for (const int64_t stride : strides.slice(0, strides.size() - 1)) outer = std::gcd(outer, stride);
}

int pack_width(int64_t size, std::span<const DType> dtypes, Pitch lead) {
  auto width = static_cast<int>(kPackBytes / size_of(std::ranges::max(dtypes, {}, size_of)));
  while (width > 1 && (size % width != 0 || !lead.takes_whole(width))) width /= 2;
  return width;
}

MergedAxes with_an_axis(MergedAxes axes) {
  if (!axes.shape.empty()) return axes;
  axes.shape.push_back(1);
  for (Dims& strides : axes.strides) strides.push_back(0);
  return axes;
}

MergedAxes in_packs(MergedAxes axes, int width) {
  axes.shape.back() /= width;
  for (Dims& strides : axes.strides) strides.back() *= width;
  return axes;
}

Source::Source(std::string_view name, std::span<const DType> dtypes, int threads)
    : name_(name),
      dtypes_(dtypes.begin(), dtypes.end()),
      threads_(threads),
      alignments_(dtypes.size(), 1),
      numbers_{0} {}

void Source::cover(std::span<const Layout> layouts) {
  // Half the range, since the last block counts on beyond the end.
  constexpr int64_t kNarrow = 1 << 30;
  for (const Layout& layout : layouts) {
    const auto [low, high] = layout.extent();
    wide_ = wide_ || layout.numel() >= kNarrow || high - low >= kNarrow;
  }
}

void Source::repeat(std::string_view variable, int64_t count) {
  line("#pragma unroll");
  open("for (int {0} = 0; {0} < {1}; ++{0})", variable, count);
}

void Source::close(int blocks) { body_ += std::string(blocks, '}') + "\n"; }

std::string Source::number(int64_t value) {
  numbers_.push_back(value);
  return fmt::format("I(a.numbers[{}])", numbers_.size() - 1);
}

std::string Source::stride(int64_t value) {
  return value == 0 || value == 1 ? std::to_string(value) : number(value);
}

std::string Source::define(std::string_view type, std::string_view value) {
  std::string name = fmt::format("t{}", names_++);
  line("const {} {} = {};", type, name, value);
  return name;
}

std::string Source::thread_below(int64_t size) {
  std::string thread = define("I", "I(blockIdx.x) * kThreads + I(threadIdx.x)");
  line("if ({} >= {}) return;", thread, number(size));
  return thread;
}

Names Source::unravel(std::string index, const Dims& shape) {
  Names positions(shape.size());
  for (int axis = shape.size() - 1; axis > 0; --axis) {
    // Granlund and Montgomery's division by multiplication, for dividends below 2^31.
    const auto size = static_cast<std::uint64_t>(std::max<int64_t>(shape[axis], 1));
    const int shift = std::bit_width(size - 1);
    const auto magic = static_cast<int64_t>((((1ULL << shift) - size) << 32) / size + 1);
    const std::string n = number(shape[axis]);
    const std::string m = number(magic);
    const std::string rest =
        define("I", fmt::format("quotient({}, {}, {}, {})", index, n, m, number(shift)));
    positions[axis] = define("I", fmt::format("{} - {} * {}", index, rest, n));
    index = rest;
  }
  if (!shape.empty()) positions[0] = index;
  return positions;
}

std::string Source::offset(const Names& positions, const Dims& strides) {
  std::string sum = "0";
  for (int axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis] != 0)
      sum += fmt::format(" + {} * {}", positions[axis], stride(strides[axis]));
  }
  return "(" + sum + ")";
}

std::string Source::pack_form(int operand, int width, Pitch pitch) {
  const bool whole = width > 1 && pitch.takes_whole(width);
  if (whole) alignments_[operand] = width * size_of(dtypes_[operand]);
  return fmt::format("<{}, {}>", width, whole);
}

std::string Source::load(int operand, std::string_view offset, int width, Pitch pitch) {
  return fmt::format("load{}(p{} + ({}), {})", pack_form(operand, width, pitch), operand, offset,
                     width > 1 ? stride(pitch.inner) : "0");
}

void Source::store(std::string_view offset, int width, Pitch pitch, std::string_view pack) {
  line("store{}(p0 + ({}), {}, {});", pack_form(0, width, pitch), offset,
       width > 1 ? stride(pitch.inner) : "0", pack);
}

std::string Source::text() const {
  std::string pointers;
  for (int i = 0; i < count(dtypes_); ++i) {
    pointers += fmt::format("auto* const p{0} = static_cast<{2}{1}*>(a.pointers[{0}]);\n", i,
                            stored_type(dtypes_[i]), i > 0 ? "const " : "");
  }
  return fmt::format(R"(using I = {};
constexpr int kThreads = {};
#include "prelude.cuh"
{}struct Arguments {{ void* pointers[{}]; int64 numbers[{}]; }};
TC_KERNEL(kThreads) tilecast_{}(const Arguments a) {{
{}auto* const fault = static_cast<Fault*>(a.pointers[{}]);
{}}}
)",
                     wide_ ? "long long" : "int", threads_, includes_, dtypes_.size() + 1,
                     numbers_.size(), name_, pointers, dtypes_.size(), body_);
}

Kernel Source::kernel(int64_t blocks, int64_t flops, int shared_bytes) const {
  check_supported(blocks <= std::numeric_limits<int>::max(), "{} blocks are too many for a GPU",
                  blocks);
  const Grid grid{static_cast<unsigned>(std::max<int64_t>(blocks, 1)),
                  static_cast<unsigned>(threads_), static_cast<unsigned>(shared_bytes)};
  const auto variant = [=, name = fmt::format("tilecast_{}", name_), rest = text(),
                        operands = count(dtypes_), numbers = numbers_](bool aligned) {
    const std::string all = fmt::format("constexpr bool kAligned = {};\n{}", aligned, rest);
    return launcher_of(compile(name, all, shared_bytes), grid, operands, numbers);
  };
  return {.name = name_,
          .flops = flops,
          .run = by_alignment(alignments_, variant(true), [variant] { return variant(false); }),
          .algorithm = "generated",
          .device = Device::cuda,
          .may_fault = may_fault_};
}

}  // namespace tilecast::cuda
