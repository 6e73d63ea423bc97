// The Winograd path of a convolution.
#include "ops/winograd.h"

#include "expr/formulas.h"
#include "kernels/quantize.h"
#include "kernels/winograd.h"
#include "ops/matmul.h"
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

bool suits_winograd(const WindowGeometry& window) {
  const Dims ones{1, 1};
  return window.kernel == Dims{3, 3} && window.strides == ones && window.dilations == ones &&
         std::ranges::max(window.pads_before + window.pads_after) <= 2;
}

bool launch_winograd(Schedule& schedule, const Product& product, const WindowGeometry& window,
                     const Expr& epilogue, std::span<const Operand> operands, bool may_quantize) {
  const Operand& image = operands[1];
  if (!schedule.algorithms().winograd || !suits_winograd(window) || image.layout.numel() == 0 ||
      count(operands) + 2 > kMaxOperands) {
    return false;
  }
  const bool constant = schedule.can_derive(operands[2]);
  const WinogradForm form = best_winograd_form(image.shape(), window, product.c.shape.back(),
                                               constant, may_quantize && constant && int16_gains());
  if (may_quantize && !form.int16) schedule.note("at this size it is faster in float32");
  if (form.m == 0) return false;

  const Operand filters =
      schedule.reshape(operands[2], {operands[2].shape()[1], 9, image.shape()[1], kPanel});
  std::vector<Operand> all(operands.begin(), operands.end());
  all[2] =
      schedule.derive(form.int16 ? Op(QuantizeFilters{}) : Op(TransformFilters{form.m}), filters);
  all.push_back(filters);
  all.push_back(schedule.derive(ChannelImportance{}, filters));
  Epilogue split(epilogue, product.extras);
  const InPlace in_place = in_place_of(split);
  const Winograd winograd{form,      image.layout,   window,
                          product.c, product.extras, schedule.algorithms().prefetch};
  schedule.launch(winograd_kernel(winograd, std::move(split), schedule.threads()), all, in_place);
  return true;
}

}  // namespace tilecast
