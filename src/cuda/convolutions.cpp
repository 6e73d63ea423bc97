// Conv on the GPU: depthwise filters are generated, windows that are cheap to lay out as rows are a
// matrix product, and the rest goes to cuDNN.
#include <algorithm>

#include "cuda/cudnn.h"
#include "cuda/kernels.h"
#include "cuda/operators.h"
#include "cuda/products.h"
#include "ops/assemble.h"
#include "ops/elementwise.h"
#include "tensor/values.h"

namespace tilecast::cuda {
namespace {

class ConvPreparer {
 public:
  ConvPreparer(const Conv& op, Call& call, const Dims& filters)
      : op_(op),
        call_(call),
        schedule_(call.schedule),
        filters_(filters),
        window_(op.window.geometry(call, filters.slice(2, filters.size()))),
        order_(channels_last(filters.size())),
        out_(call.allocate(order_)) {
    for (const Operand& extra : call.operands.subspan(Op::kInputsBeforeEpilogue)) {
      extras_.push_back(extra.with(extra.layout.broadcast_to(out_.shape())));
    }
  }

  Operand prepare() {
    if (is_depthwise(to_shape(filters_), op_.groups)) {
      depthwise();
    } else if (op_.groups == 1 && suits_a_product()) {
      as_product();
    } else {
      by_library();
    }
    return out_;
  }

 private:
  bool packed() const { return !op_.packed_shape.empty(); }
  bool by_channel() const { return !packed() || packs_by_channel(to_shape(filters_), op_.groups); }
  int64_t taps() const { return product(window_.kernel); }

  /// Whether the windows, laid out as rows, are no larger than the image. Or else whether they fit
  /// the L2 cache, and give so few, long sums that only cuBLASLt's split of those fills the GPU.
  bool suits_a_product() const {
    constexpr int64_t kFewSums = 1 << 18;
    constexpr int64_t kLongSum = 512;
    constexpr int64_t kCachedFloats = 8 << 20;
    const int64_t sums = out_.layout.numel();
    const int64_t depth = filters_[1] * taps();
    return std::ranges::equal(window_.kernel, window_.strides, std::less_equal()) ||
           call_[0].layout.numel() == 0 ||
           (sums <= kFewSums && depth >= kLongSum && sums / filters_[0] * depth <= kCachedFloats);
  }

  void depthwise() {
    const Operand& given = call_[1];
    const Layout by_tap =
        packed() ? given.layout.selected(0, 0).permuted({1, 0, 2})
                 : given.layout.selected(1, 0).permuted(order_with_last(given.rank() - 1, 0));
    const Operand dense = schedule_.dense_weights(given.with(by_tap), DType::float32);
    std::vector<Operand> operands{
        out_, call_[0], schedule_.reshape(dense, {taps(), dense.layout.numel() / taps()})};
    operands.append_range(extras_);
    schedule_.launch(depthwise_kernel(operands, window_, op_.epilogue), operands);
  }

  /// [images, pixels..., depth], with the depth in the order of the filters' matrix.
  Operand windows() {
    const Operand& image = call_[0];
    const int spatial = window_.kernel.size();
    const Dims pixels = Dims{image.shape()[0]} + window_.output;
    if (taps() == 1 && product(window_.strides) == 1 &&
        std::ranges::max(window_.pads_before + window_.pads_after) == 0) {
      return image.with(image.layout.permuted(order_));
    }
    const int rank = 2 + 2 * spatial;
    const Dims order = by_channel() ? iota(rank) : order_with_last(rank, 1 + spatial);
    const Operand rows = schedule_.temporary(
        DType::float32, Layout::dense(pixels + Dims{filters_[1]} + window_.kernel, order));
    if (rows.layout.numel() > 0)
      schedule_.launch(unfold_kernel(rows.layout, image.layout, window_), {rows, image});
    return rows.with(Layout::dense(pixels + Dims{filters_[1] * taps()}));
  }

  void as_product() {
    Operand matrix;
    if (packed()) {
      matrix = matrix_in(schedule_, call_[1].with(call_[1].layout.selected(0, 0)), filters_[0]);
    } else {
      matrix = schedule_.reshape(schedule_.cast(call_[1], DType::float32),
                                 {filters_[0], filters_[1] * taps()});
      matrix.layout = matrix.layout.permuted({1, 0});
    }
    for (Operand& extra : extras_) extra.layout = extra.layout.permuted(order_);
    launch_product(schedule_, out_.with(out_.layout.permuted(order_)), windows(), matrix,
                   op_.epilogue, extras_);
  }

  /// In their own shape, with channels last.
  Operand library_filters() {
    const Operand& given = call_[1];
    const Layout wanted = Layout::dense(filters_, order_);
    if (!packed()) {
      const Operand dense =
          schedule_.dense_weights(given.with(given.layout.permuted(order_)), DType::float32);
      return dense.with({wanted.shape, wanted.strides, dense.layout.offset});
    }
    // [groups, panels, depth, 16] becomes [groups, outputs, taps, channels].
    const Dims& shape = given.shape();
    const Dims depth = by_channel() ? Dims{filters_[1], taps()} : Dims{taps(), filters_[1]};
    const Operand split = schedule_.reshape(given, shape.slice(0, 2) + depth + Dims{shape[3]});
    const Operand dense = schedule_.dense_weights(
        split.with(split.layout.permuted(by_channel() ? Dims{0, 1, 4, 3, 2} : Dims{0, 1, 4, 2, 3})),
        DType::float32);
    const Operand padded = schedule_.reshape(dense, {shape[0], shape[1] * shape[3], shape[2]});
    const Operand used =
        schedule_.contiguous(padded.with(padded.layout.sliced(1, 0, filters_[0] / op_.groups)));
    return used.with({wanted.shape, wanted.strides, used.layout.offset});
  }

  void by_library() {
    Operand image = call_[0];
    if (window_.pads_before != window_.pads_after) {
      const Dims amounts = Dims{0, 0} + window_.pads_before + Dims{0, 0} + window_.pads_after;
      image = schedule_.call(Pad{}, {image, schedule_.constant(integer_list(amounts)),
                                     schedule_.constant(scalar_tensor(0, DType::float32))});
      window_.pads_before = window_.pads_after = Dims::filled(window_.kernel.size(), 0);
    }
    image = schedule_.to_order(image, order_);
    const Operand filters = library_filters();
    schedule_.launch(convolution_kernel({out_.layout, image.layout, filters.layout, window_,
                                         schedule_.algorithms().tensor_cores}),
                     {out_, image, filters});
    launch_epilogue(schedule_, out_, op_.epilogue, extras_);
  }

  const Conv& op_;
  Call& call_;
  Schedule& schedule_;
  Dims filters_;
  WindowGeometry window_;
  Dims order_;
  Operand out_;
  std::vector<Operand> extras_;  // In the result's shape.
};

}  // namespace

std::optional<Operand> prepare(const Conv& op, Call& call) {
  check_supported(op.int16_depth == 0, "the CUDA back end has no int16 products");
  if (call.dtype(0) != DType::float32) return std::nullopt;
  const Dims filters = op.packed_shape.empty() ? call[1].shape() : op.packed_shape;
  if (call.result().shape != conv_shape(call, op.window, to_shape(filters), op.groups)) {
    return prepare_unfused(op, call);
  }
  return ConvPreparer(op, call, filters).prepare();
}

}  // namespace tilecast::cuda
