// The Winograd path of a convolution.
#include "ops/winograd.h"

#include <ranges>

#include "expr/formulas.h"
#include "kernels/quantize.h"
#include "kernels/winograd.h"
#include "ops/matmul.h"
#include "ops/narrow_conv.h"
#include "ops/quantize.h"
#include "ops/reduce.h"
#include "tensor/values.h"

namespace tilecast {
namespace {

// Both take filters as [panels, 9, channels, kPanel].

struct TransformFilters {
  static constexpr std::string_view kName = "TransformFilters";
  int64_t m = 4;

  void attributes(Attributes& visit) { visit("m", m); }
  void infer(Inference& in) const {
    in.set_shape({in.shape(0)[0], (m + 2) * (m + 2), in.shape(0)[2], kPanel});
  }
  Operand prepare(Call& call) const {
    const Operand out = call.allocate(iota(4));
    call.schedule.launch(winograd_filter_kernel(m, out.shape()[0], out.shape()[2]), {out, call[0]});
    return out;
  }
};

/// The size of each input channel's largest weight, kept above 0.
struct ChannelImportance {
  static constexpr std::string_view kName = "ChannelImportance";

  static void infer(Inference& in) { in.set_shape({in.shape(0)[2]}); }
  static Operand prepare(Call& call) {
    Schedule& schedule = call.schedule;
    const auto extreme = [&](Reduction reduction) {
      const auto over = [&](const Operand& x, const Dims& axes) {
        return schedule.call(Reduce{reduction}, {x, schedule.constant(integer_list(axes))});
      };
      return over(over(call[0], {0, 1}), {1});
    };
    const Expr highest = Expr::input(0, DType::float32);
    const Expr lowest = Expr::input(1, DType::float32);
    return schedule.map(max(max(highest, lowest * -1), highest.like(1e-30)),
                        {extreme(Reduction::max), extreme(Reduction::min)});
  }
};

/// For F(2, 3), in int16.
struct QuantizeFilters {
  static constexpr std::string_view kName = "QuantizeFilters";

  static void infer(Inference& in) {
    in.set_shape({in.shape(0)[0], 16, quantized_words(in.shape(0)[2].value()), kPanel});
  }
  static Operand prepare(Call& call) {
    Schedule& schedule = call.schedule;
    const Expr size = Expr::input(0, DType::float32);
    const Operand factors =
        schedule.map(size.like(1) / size, {schedule.call(ChannelImportance{}, {call[0]})});
    return schedule.contiguous(
        schedule.call(Quantize{2}, {schedule.call(TransformFilters{2}, {call[0]}), factors,
                                    schedule.constant(integer_list(Dims{}))}));
  }
};

}  // namespace

bool suits_winograd(const Dims& filters, int64_t groups, const WindowGeometry& window) {
  // Narrow groups have too few products to repay the transforms.
  if (packs_by_channel(to_shape(filters), groups) || has_narrow_groups(filters, groups))
    return false;
  const Dims ones{1, 1};
  return window.kernel == Dims{3, 3} && window.strides == ones && window.dilations == ones &&
         std::ranges::max(window.pads_before + window.pads_after) <= 2;
}

bool launch_winograd(Schedule& schedule, const Product& product, const WindowGeometry& window,
                     const Expr& epilogue, std::span<const Operand> operands, bool may_quantize) {
  const Layout& image = operands[1].layout;
  if (!schedule.algorithms().winograd || image.numel() == 0 || count(operands) + 2 > kMaxOperands) {
    return false;
  }
  const int64_t groups = product.c.shape[0];
  const int64_t channels = image.shape[1] / groups;
  const bool constant = schedule.can_derive(operands[2]);
  const WinogradForm form =
      best_winograd_form(image.sliced(1, 0, channels).shape, window, product.c.shape.back(),
                         constant, may_quantize && constant && int16_gains());
  if (may_quantize && !form.int16) schedule.note("at this size it is faster in float32");
  if (form.m == 0) return false;

  for (int64_t group = 0; group < groups; ++group) {
    std::vector<Operand> all(operands.begin(), operands.end());
    for (int i = 0; i < count(all); ++i) {
      all[i].layout =
          i == 1 ? image.sliced(1, group * channels, channels) : all[i].layout.sliced(0, group, 1);
    }
    Winograd winograd{
        form, all[1].layout, window, all[0].layout, {}, schedule.algorithms().prefetch};
    for (const Operand& extra : all | std::views::drop(Product::kFirstExtra)) {
      winograd.extras.push_back(extra.layout);
    }
    const Operand filters = schedule.reshape(all[2], {all[2].shape()[1], 9, channels, kPanel});
    all[2] =
        schedule.derive(form.int16 ? Op(QuantizeFilters{}) : Op(TransformFilters{form.m}), filters);
    all.push_back(filters);
    all.push_back(schedule.derive(ChannelImportance{}, filters));
    Epilogue split(epilogue, winograd.extras);
    const InPlace in_place = groups == 1 ? in_place_of(split) : InPlace{};
    schedule.launch(winograd_kernel(std::move(winograd), std::move(split), schedule.threads()), all,
                    in_place);
  }
  return true;
}

}  // namespace tilecast
