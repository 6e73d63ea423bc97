// The extension module, tilecast._core.
#include <nanobind/stl/string_view.h>
#include <tilecast/tilecast.h>

#include "bindings.h"
#include "openmp.h"

NB_MODULE(_core, module) {
  using namespace tilecast;
  using namespace nanobind::literals;
  python::bind_errors();
  python::bind_tensor(module);
  python::bind_exchange(module);
  python::bind_views(module);
  python::bind_elementwise(module);
  python::bind_reductions(module);
  python::bind_creation(module);
  python::bind_indexing(module);
  python::bind_nn(module);
  python::bind_streams(module);
  python::bind_devices(module);
  python::bind_graph(module);
  python::bind_model(module);
  python::bind_dsl(module);
  python::bind_profile(module);
  module.def("_call_on_openmp", &python::call_on_openmp);
  module.attr("__version__") = version();
  module.def("isa", &isa, "The SIMD target in use: 'avx512', 'avx2' or 'baseline'.");
  module.def("set_num_threads", &set_num_threads, "threads"_a,
             "Sets the thread count of eager calls, and of models loaded later without their own.");
  module.def("get_num_threads", &get_num_threads,
             "The default thread count: until set, the cores that the process may use.");
}
