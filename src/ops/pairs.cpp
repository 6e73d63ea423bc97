// The path in pairs of a product with constant weights.
#include "ops/pairs.h"

#include "kernels/pair_survey.h"

namespace tilecast {
namespace {

struct SurveyWeights {
  static constexpr std::string_view kName = "SurveyWeights";
  PairedWeights weights;

  void attributes(Attributes& visit) {
    visit("columns", weights.columns);
    visit("int16_depth", weights.int16_depth);
  }
  void infer(Inference& in) const {
    in.set_dtype(DType::float32);
    in.set_shape({weights.survey_size()});
  }
  Operand prepare(Call& call) const {
    const Operand out = call.allocate({0});
    const Operand workspace =
        call.schedule.temporary(DType::float32, Layout::dense({weights.workspace_size()}));
    call.schedule.launch(weights.panel_kernel(),
                         {out, call.schedule.cast(call[0], DType::float32), workspace});
    if (weights.int16_depth == 0)
      call.schedule.launch(weights.conclusion_kernel(), {out, workspace});
    return out;
  }
};

bool suits_pairs(const Product& p) {
  // Fewer rows than these wait for the weights anyway.
  constexpr int64_t kFewestRows = 24;
  if (p.combine != Combine::dot || !p.packed || p.bytes || p.window || p.weights.is_coded() ||
      !p.tiling.empty() || p.a.strides.back() != 1) {
    return false;
  }
  const int64_t rows = p.c.shape[p.c.rank() - 2];
  const int64_t columns = p.c.shape.back();
  return p.c.numel() == rows * columns && rows >= kFewestRows &&
         pairs_gain(p.a.shape.back(), columns);
}

}  // namespace

bool add_survey_for_pairs(Schedule& schedule, const Product& product,
                          std::vector<Operand>& operands) {
  if (!schedule.algorithms().pairs || !suits_pairs(product) || count(operands) == kMaxOperands ||
      !schedule.can_derive(operands[2])) {
    return false;
  }
  const PairedWeights matrix{product.a.shape.back(), product.c.shape.back(), product.int16_depth};
  const Operand survey = schedule.derive(SurveyWeights{matrix}, operands[2]);
  if (!matrix.are_fit(schedule.value(survey).data<float>())) {
    schedule.note("its weights are too sparse or uneven to be multiplied in pairs");
    return false;
  }
  operands.push_back(survey);
  return true;
}

}  // namespace tilecast
