// The paths of a convolution whose results each read few channels.
#include "ops/narrow_conv.h"

#include "kernels/matrix_engine.h"
#include "kernels/sliding_conv.h"
#include "ops/matmul.h"
#include "ops/schedule.h"

namespace tilecast {
namespace {

/// The panels of each group as those of one matrix, with rows by channel and then by tap.
struct JoinGroups {
  static constexpr std::string_view kName = "JoinGroups";
  Dims filters;

  void attributes(Attributes& visit) { visit("filters", filters); }
  void infer(Inference& in) const {
    in.set_shape(panel_shape({product(filters.slice(1, filters.size())), filters[0]}));
  }
  Operand prepare(Call& call) const {
    Schedule& schedule = call.schedule;
    const Dims& panels = call[0].shape();
    const int64_t groups = panels[0];
    const int64_t channels = filters[1];
    const int64_t taps = panels[2] / channels;
    const bool by_channel = packs_by_channel(to_shape(filters), groups);
    const Operand split = schedule.reshape(
        call[0],
        {groups, panels[1], by_channel ? channels : taps, by_channel ? taps : channels, kPanel});
    const Operand padded = schedule.reshape(
        split.with(split.layout.permuted(by_channel ? Dims{2, 3, 0, 1, 4} : Dims{3, 2, 0, 1, 4})),
        {panels[2], groups, panels[1] * kPanel});
    const Operand matrix = schedule.reshape(
        padded.with(padded.layout.sliced(2, 0, filters[0] / groups)), {panels[2], filters[0]});
    return copy_into_panels(schedule, matrix, 0);
  }
};

Operand slide(const Conv& op, Call& call, const Operand& panels, const WindowGeometry& window,
              Group group) {
  Schedule& schedule = call.schedule;
  const Operand image = op.groups > 1 ? schedule.contiguous_along(call[0], 1) : call[0];
  Product product;
  std::vector<Operand> operands;
  const Operand out = arrange_result(call, image, panels, 1, product, operands);
  schedule.launch(sliding_kernel({image.layout, window, group, product.c, product.extras},
                                 {op.epilogue, product.extras}, schedule.threads()),
                  operands);
  return out;
}

/// Where each channel has a few filters, it is repeated for them, and the rest is depthwise.
Operand repeat_channels(const Conv& op, Call& call, const Operand& panels, const Dims& filters) {
  Schedule& schedule = call.schedule;
  Dims shape = call[0].shape();
  const Layout repeated = call[0].layout.with_axis(2, filters[0] / shape[1]);
  shape[1] = filters[0];
  const Dims order = Dims{0} + iota(repeated.rank()).slice(3, repeated.rank()) + Dims{1, 2};
  std::vector<Operand> inputs(call.operands.begin(), call.operands.end());
  inputs[0] = schedule.reshape(
      schedule.to_order(call[0].with(repeated), order, "each channel has several filters"), shape);
  inputs[1] = panels.with(panels.layout.with_axis(0));
  schedule.offer([&](const Dims& own) { return call.offered(own); });
  return schedule.call(Conv{op.window, filters[0], filters, op.epilogue}, inputs);
}

}  // namespace

bool has_narrow_groups(const Dims& filters, int64_t groups) {
  return groups > 1 && filters[0] / groups <= 2 * kPanel;
}

std::optional<Operand> prepare_narrow(const Conv& op, Call& call, const Dims& filters,
                                      const WindowGeometry& window) {
  const Group group{filters[1], filters[0] / op.groups};
  if (op.int16_depth > 0 || product(filters) == 0) return std::nullopt;
  const bool narrow = has_narrow_groups(filters, op.groups);
  // A stem's image may have any layout, so its lanes must all read the same channel.
  const bool stem = group.outputs > group.inputs && packs_by_channel(to_shape(filters), op.groups);
  const bool slides = (narrow || stem) && has_sliding_kernel(window, group);
  const bool repeats = narrow && group.inputs == 1 && 1 < group.outputs && group.outputs < kPanel &&
                       product(window.strides) <= 4;
  if (!slides && !repeats) return std::nullopt;
  Operand panels = filter_panels(op, call, true);
  if (op.groups > 1 && !group.is_depthwise()) {
    panels = call.schedule.derive(JoinGroups{filters}, panels);
  }
  return slides ? slide(op, call, panels, window, group)
                : repeat_channels(op, call, panels, filters);
}

}  // namespace tilecast
