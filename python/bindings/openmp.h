// Running on the OpenMP threads of another library in the process.
#pragma once

#include <nanobind/nanobind.h>

namespace tilecast::python {

/// Calls `function` with the caller's OpenMP team, of so many `threads`, in place of the pool, if
/// the process has one. That team spins for milliseconds after its own work in any case.
nanobind::object call_on_openmp(int threads, const nanobind::callable& function,
                                const nanobind::args& args);

}  // namespace tilecast::python
