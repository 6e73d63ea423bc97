// The order of the rewrites.
#include "passes/passes.h"

#include <algorithm>

namespace tilecast {
namespace {

constexpr std::string_view kDuplicates = "duplicates";
constexpr std::string_view kHalves = "widen_halves";

/// Each stage runs until nothing matches. Formulas are recognised while they still stand as their
/// exporter wrote them. Epilogues come before chains, so that each bias joins its own product and
/// not a sum of two, and again after, for the chains that use a product more than once.
/// What was scheduled by hand becomes a Fold before a kernel with loops of its own can claim it.
std::vector<std::vector<Rule>> stages() {
  return {quantized_flow_rules(),
          quantized_product_rules(),
          quantized_constant_rules(),
          view_rules(),
          activation_rules(),
          scheduled_fold_rules(),
          norm_rules(),
          group_norm_rules(),
          instance_norm_rules(),
          rotary_rules(),
          attention_rules(),
          scale_folding_rules(),
          denormal_rules(),
          quantized_chain_rules(),
          epilogue_rules(),
          chain_rules(),
          concat_rules(),
          epilogue_rules(),
          residual_norm_rules(),
          attention_mask_rules(),
          slice_rules(),
          sibling_product_rules(),
          fold_rules(),
          half_weight_rules()};
}

}  // namespace

std::vector<std::string> rewrite_names() {
  std::vector<std::string> names{std::string(kDuplicates), std::string(kHalves)};
  for (const std::vector<Rule>& stage : stages()) {
    for (const Rule& rule : stage) {
      if (!std::ranges::contains(names, rule.name)) names.emplace_back(rule.name);
    }
  }
  return names;
}

std::vector<Declined> optimize(Graph& graph, std::span<const std::string> disabled) {
  const auto is_off = [&](std::string_view name) { return std::ranges::contains(disabled, name); };
  std::vector<Declined> declined;
  if (!is_off(kHalves)) widen_halves(graph);
  if (!is_off(kDuplicates)) merge_duplicates(graph);
  for (std::vector<Rule>& stage : stages()) {
    std::erase_if(stage, [&](const Rule& rule) { return is_off(rule.name); });
    // A rule that gets a second turn may yet succeed, so only its last word counts.
    std::erase_if(declined, [&](const Declined& entry) {
      return std::ranges::contains(stage, entry.rule, &Rule::name);
    });
    apply_rules(graph, stage, declined);
  }
  if (!is_off(kDuplicates)) merge_duplicates(graph);
  return declined;
}

}  // namespace tilecast
