// Takes a few images, or a band of one image's rows, at a time through a chain of convolutions, so
// that the values between them stay in cache however large the batch or the image is.
#pragma once

#include <span>
#include <vector>

#include "ops/schedule.h"
#include "runtime/stages.h"

namespace tilecast {

/// How many of `nodes`, from the first on, are convolutions that each feed only the next one's
/// image.
int chain_length(const StagedGraph& graph, std::span<const int> nodes);

struct ChainLink {
  int node;
  Dims shape;                   ///< Of its result.
  std::vector<Operand> inputs;  ///< But for the first link, the image is left unset.
};

/// The last link's result, or nothing where the whole batch is best done at once.
std::optional<Operand> prepare_depth_first(const StagedGraph& graph,
                                           std::span<const ChainLink> chain, Schedule& schedule);

}  // namespace tilecast
