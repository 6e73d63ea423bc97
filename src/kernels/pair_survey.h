// Surveys weights for products in pairs.
#pragma once

#include "kernels/kernel.h"
#include "kernels/pairs.h"

namespace tilecast {

/// The weights of such a product, which are one matrix in panels.
struct PairedWeights {
  int64_t depth;
  int64_t columns;
  int64_t int16_depth;

  /// In floats.
  int64_t survey_size() const;
  int64_t workspace_size() const;
  /// Reads the weights once. Its operands are the survey, the panels and the workspace.
  Kernel panel_kernel() const;
  /// Must follow for float32. Its operands are the survey and the workspace.
  Kernel conclusion_kernel() const;
  /// Whether enough of the panels are fit.
  bool are_fit(const float* survey) const;
};

/// A float32 column that is this far from the typical size has five times the plain error.
inline constexpr float kSpread = 8;

/// What one task of the first kernel takes: some panels in one pass.
struct PanelGroup {
  float* records;
  float* importance;  ///< Of each row, summed over the columns.
  const float* b;
  int64_t panel_stride, columns, depth, int16_depth;
};

}  // namespace tilecast
