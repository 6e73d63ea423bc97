// The attention kernel: two products and an online softmax, a tile of scores at a time.
#pragma once

#include <tilecast/layout.h>

#include <vector>

#include "expr/expr.h"
#include "kernels/kernel.h"

namespace tilecast {

/// Which rows get weights of 0 where softmax gives NaN. The numbers are stored in files.
enum class AttentionGuard : std::uint8_t {
  none,
  masked_rows,  ///< Those whose scores are all minus infinity.
  nan_rows,     ///< All of them.
};

/// All start with the same batch axes, and are the kernel's operands in this order.
struct AttentionLayouts {
  Layout out;                  ///< [batch..., queries, width], with contiguous rows.
  Layout q;                    ///< [batch..., queries, depth]
  Layout k;                    ///< [batch..., depth, keys]
  Layout v;                    ///< [batch..., keys, width]
  std::vector<Layout> extras;  ///< [batch..., queries, keys]: the inputs of `score` from 1 on.
};

Kernel attention_kernel(const AttentionLayouts& layouts, const Expr& score, AttentionGuard guard,
                        int threads);

}  // namespace tilecast
