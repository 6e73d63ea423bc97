// All of tilecast's public interface.
#pragma once

// IWYU pragma: begin_exports
#include <tilecast/caches.h>
#include <tilecast/creation.h>
#include <tilecast/elementwise.h>
#include <tilecast/error.h>
#include <tilecast/indexing.h>
#include <tilecast/model.h>
#include <tilecast/nn.h>
#include <tilecast/npy.h>
#include <tilecast/profile.h>
#include <tilecast/reductions.h>
#include <tilecast/stream.h>
#include <tilecast/subscript.h>
#include <tilecast/system.h>
#include <tilecast/tensor.h>
#include <tilecast/threads.h>
// IWYU pragma: end_exports
