// The caller's own tensors as the outputs of a run.
#pragma once

#include "api/model_state.h"

namespace tilecast {

/// Throws unless each of `out` could be the output that it names. Those that kernels can write to
/// become the workspace's targets. Its input slots are filled.
void offer_buffers(const Executable& executable, const NamedTensors& out, Workspace& workspace);

/// After the run: puts each of `out` in its output's slot, by a copy unless it is there already.
void fill_buffers(const Executable& executable, const NamedTensors& out, Workspace& workspace);

}  // namespace tilecast
