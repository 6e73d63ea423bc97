// Takes a few images, or a band of one image's rows, at a time through a chain of convolutions.
#include "runtime/depth_first.h"

#include <algorithm>

#include "base/cpu.h"
#include "kernels/pairs.h"
#include "kernels/window_rows.h"
#include "layout/axes.h"
#include "ops/conv.h"
#include "ops/winograd.h"
#include "runtime/plan.h"

namespace tilecast {
namespace {

// Each part adds the chain's steps to the plan.
constexpr int64_t kMostParts = 64;
constexpr int kRowAxis = 2;

struct Parts {
  int64_t batches = 1;
  int64_t bands = 1;  ///< Unless 1, a batch is one image.
};

class Chain {
 public:
  Chain(const StagedGraph& graph, std::span<const ChainLink> links, Schedule& schedule)
      : graph_(graph), links_(links), schedule_(schedule), shape_(links.back().shape) {}

  /// Finds the links' windows. False if the values of the chain cannot be cut alike.
  bool measure() {
    for (int i = 0; i < count(links_); ++i) {
      const Dims& image = input_shape(i);
      const Dims& result = links_[i].shape;
      const Dims& filters = conv(i).packed_shape;
      if (result.size() != image.size() || result[0] != image[0] || product(result) == 0 ||
          filters.size() != image.size()) {
        return false;
      }
      const Fact fact{DType::float32, to_shape(image)};
      const std::array facts{&fact};
      windows_.push_back(
          conv(i).window.geometry(Inference(facts, nullptr), filters.slice(2, filters.size())));
      if (windows_.back().output != result.slice(2, result.size())) return false;
    }
    return true;
  }

  Parts choose_parts() const {
    int64_t largest = 0;
    int64_t weights = 0;
    bool winograd = false;
    bool pairs = false;
    for (int i = 0; i < count(links_); ++i) {
      weights += links_[i].inputs[1].layout.numel();
      if (i > 0) largest = std::max(largest, product(input_shape(i)) / shape_[0]);
      winograd |= suits_winograd(conv(i).packed_shape, conv(i).groups, windows_[i]);
      pairs |= pairs_gain(conv(i).packed_shape[1], conv(i).packed_shape[0]);
    }
    // Their roundings follow the shape of a part, which then must not follow the threads.
    const int64_t cores = winograd || pairs ? 4 : schedule_.threads();
    const int64_t cached = cores * cpu().l2_bytes * 2 / 5 / size_of(DType::float32);
    const int64_t images = std::max(cached / largest, ceil_div(shape_[0], kMostParts));
    // Every part reads the weights again, and the chain's result leaves the cache either way.
    if (weights >= images * largest) return {};
    if (!winograd && images == 1) {
      int64_t bands =
          std::min({ceil_div(largest, cached), kMostParts / shape_[0], largest / weights});
      while (bands > 1 && !is_worth_cutting(bands)) --bands;
      if (bands > 1) return {shape_[0], bands};
    }
    if (2 * product(shape_) > largest * shape_[0]) return {};
    return {ceil_div(shape_[0], images)};
  }

  Operand prepare(const Parts& parts) {
    const Operand result =
        schedule_.temporary(DType::float32, Layout::dense(shape_, channels_last(shape_.size())));
    for (int64_t batch = 0; batch < parts.batches; ++batch) {
      for (int64_t band = 0; band < parts.bands; ++band) {
        prepare_part(result, even_part(shape_[0], parts.batches, batch), parts.bands, band);
      }
    }
    return result;
  }

 private:
  const Node& node(int link) const { return *graph_.entries[links_[link].node].node; }
  const Conv& conv(int link) const { return *node(link).op.as<Conv>(); }
  const Dims& input_shape(int link) const {
    return link == 0 ? links_[0].inputs[0].shape() : links_[link - 1].shape;
  }

  /// The rows of a link's input, with its padding, that these rows of its result read.
  Range field_of(int link, Range rows) const {
    const WindowGeometry& window = windows_[link];
    const auto top = [&](int64_t row) { return row * window.strides[0] - window.pads_before[0]; };
    return {top(rows.begin), top(rows.end - 1) + (window.kernel[0] - 1) * window.dilations[0] + 1};
  }

  /// The rows of each link's input that a band of the result needs, and then the band.
  std::vector<Range> rows_of(int64_t bands, int64_t band) const {
    std::vector<Range> rows(links_.size() + 1, even_part(shape_[kRowAxis], bands, band));
    for (int i = count(links_) - 1; i >= 0; --i) {
      const Range field = field_of(i, rows[i + 1]);
      rows[i] = {std::max<int64_t>(field.begin, 0), std::min(field.end, input_shape(i)[kRowAxis])};
    }
    return rows;
  }

  /// Whether the bands are whole images of their own, and compute few rows twice.
  bool is_worth_cutting(int64_t bands) const {
    if (bands > shape_[kRowAxis]) return false;
    int64_t computed = 0;
    for (int64_t band = 0; band < bands; ++band) {
      const std::vector<Range> rows = rows_of(bands, band);
      if (std::ranges::any_of(rows, [](Range part) { return part.size() <= 0; })) return false;
      computed += rows[1].size();
    }
    return 8 * computed <= 9 * links_[0].shape[kRowAxis];
  }

  /// The link's operator for a band, with only the padding that the band reaches.
  Op for_band(int link, Range input, Range output) const {
    const WindowGeometry& window = windows_[link];
    const Range field = field_of(link, output);
    Conv op = conv(link);
    op.window = {window.strides, window.dilations, window.pads_before + window.pads_after};
    op.window.pads[0] = input.begin - field.begin;
    op.window.pads[window.kernel.size()] = field.end - input.end;
    return op;
  }

  /// The same images and rows of `x`, along the axes where it does not broadcast.
  Operand part_of(Operand x, Range images, std::optional<Range> rows) const {
    const int missing = shape_.size() - x.rank();
    if (missing == 0 && x.shape()[0] != 1)
      x.layout = x.layout.sliced(0, images.begin, images.size());
    if (rows && missing <= kRowAxis && x.shape()[kRowAxis - missing] != 1) {
      x.layout = x.layout.sliced(kRowAxis - missing, rows->begin, rows->size());
    }
    return x;
  }

  void prepare_part(const Operand& result, Range images, int64_t bands, int64_t band) {
    const std::vector<Range> rows = rows_of(bands, band);
    const auto part = [&](const Operand& x, int place) {
      return part_of(x, images, bands > 1 ? std::optional(rows[place]) : std::nullopt);
    };
    const Operand target = part(result, count(links_));
    Operand value = part(links_.front().inputs[0], 0);
    for (int i = 0; i < count(links_); ++i) {
      std::vector<Operand> inputs = links_[i].inputs;
      inputs[0] = value;
      for (Operand& extra : std::span(inputs).subspan(Op::kInputsBeforeEpilogue)) {
        extra = part(extra, i + 1);
      }
      if (i + 1 == count(links_)) schedule_.offer([&](const Dims& /*order*/) { return target; });
      schedule_.set_origin(links_[i].node);
      try {
        value = schedule_.call(bands > 1 ? for_band(i, rows[i], rows[i + 1]) : node(i).op, inputs);
      } catch (const Error& error) {
        throw error_in(node(i), error);
      }
    }
    if (value.buffer != result.buffer) schedule_.copy(target, value);
  }

  const StagedGraph& graph_;
  std::span<const ChainLink> links_;
  Schedule& schedule_;
  Dims shape_;  // Of the result.
  std::vector<WindowGeometry> windows_;
};

}  // namespace

int chain_length(const StagedGraph& graph, std::span<const int> nodes) {
  int length = 0;
  for (const Node* before = nullptr; length < count(nodes); ++length) {
    const Node* node = graph.entries[nodes[length]].node;
    const auto* conv = node->op.as<Conv>();
    if (conv == nullptr || conv->packed_shape.empty()) break;
    if (before != nullptr &&
        (node->inputs[0] != before || before->pins > 0 || before->users.size() != 1))
      break;
    // A chain starts where the values grow, unless it ends there.
    const bool widens = conv->packed_shape[0] > conv->packed_shape[1] * conv->groups;
    if (widens && length > 0 && length + 1 < count(nodes)) break;
    before = node;
  }
  return length;
}

std::optional<Operand> prepare_depth_first(const StagedGraph& graph,
                                           std::span<const ChainLink> chain, Schedule& schedule) {
  Chain whole(graph, chain, schedule);
  if (!whole.measure()) return std::nullopt;
  const Parts parts = whole.choose_parts();
  if (parts.batches * parts.bands == 1) return std::nullopt;
  return whole.prepare(parts);
}

}  // namespace tilecast
