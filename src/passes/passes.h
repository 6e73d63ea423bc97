// Compiling: the rewrites that a graph goes through once, whatever shapes it will be run on.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/rewrite.h"

namespace tilecast {

/// The names by which rewrites can be turned off.
std::vector<std::string> rewrite_names();

/// Applies every rewrite but the `disabled` ones, and returns the matches that it turned down.
std::vector<Declined> optimize(Graph& graph, std::span<const std::string> disabled);

/// Moves products to block-scaled int16, but for the nodes whose names match a wildcard pattern in
/// `keep_exact`. Returns those that stay in float32.
std::vector<Declined> use_int16(Graph& graph, std::span<const std::string> keep_exact);

/// Puts constant weights in the form that their kernels read.
void pack_weights(Graph& graph);

// The rewrites, one file each.

/// Keeps one of each set of equal constants, and of equal operators on the same inputs.
void merge_duplicates(Graph& graph);
/// Unless no product is of 16-bit floats, computes all that is in float32.
void widen_halves(Graph& graph);
std::vector<Rule> half_weight_rules();
std::vector<Rule> quantized_flow_rules();
std::vector<Rule> quantized_product_rules();
std::vector<Rule> quantized_constant_rules();
std::vector<Rule> quantized_chain_rules();
std::vector<Rule> view_rules();
std::vector<Rule> activation_rules();
std::vector<Rule> norm_rules();
std::vector<Rule> group_norm_rules();
std::vector<Rule> instance_norm_rules();
std::vector<Rule> attention_rules();
std::vector<Rule> attention_mask_rules();
std::vector<Rule> scale_folding_rules();
std::vector<Rule> denormal_rules();
std::vector<Rule> epilogue_rules();
std::vector<Rule> chain_rules();
std::vector<Rule> rotary_rules();
std::vector<Rule> concat_rules();
std::vector<Rule> residual_norm_rules();
std::vector<Rule> scheduled_fold_rules();
std::vector<Rule> fold_rules();
std::vector<Rule> slice_rules();
std::vector<Rule> sibling_product_rules();

}  // namespace tilecast
