// Model.run and its relatives: their arguments and results, and runs in the background.
#include "runs.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <pthread.h>

#include <atomic>
#include <thread>

#include "api/model_state.h"
#include "base/long_work.h"
#include "base/text.h"
#include "tensor/storage.h"
#include "visit.h"

namespace tilecast::python {
namespace {

using namespace nb::literals;
using Timeout = std::optional<double>;

/// `what` is "input" or "buffer".
NamedTensors borrow_named(nb::handle arrays, const char* what, const auto& borrow) {
  NamedTensors tensors;
  const auto add = [&](const nb::object& key, const nb::object& array) {
    std::string name = nb::str(nb::handle(key)).c_str();
    try {
      Tensor tensor = borrow(array);
      tensors.emplace_back(std::move(name), std::move(tensor));
    } catch (const Error& error) {
      throw error.within(fmt::format("{} {}", what, in_quotes(name)));
    }
  };
  if (PyDict_CheckExact(arrays.ptr())) {
    tensors.reserve(nb::len(arrays));
    for (const auto [key, array] : nb::borrow<nb::dict>(arrays))
      add(nb::borrow(key), nb::borrow(array));
  } else if (nb::hasattr(arrays, "items")) {
    for (const nb::handle item : arrays.attr("items")()) add(item[0], item[1]);
  } else {
    throw_python_error(
        PyExc_TypeError,
        fmt::format("the {}s must be a mapping from names to arrays, as in {{\"x\": x}}", what));
  }
  return tensors;
}

Tensor borrow_to_write(nb::handle array) {
  if (!is_tensor(array) && !nb::hasattr(array, "__dlpack__")) {
    throw nb::type_error("each value of out must be a tensor or an array");
  }
  Tensor tensor = borrow_array(array);
  check(storage_of(tensor).writable(), "it is read-only, misaligned or in another byte order");
  return tensor;
}

RunOptions run_options(RunState* state, nb::handle out, Timeout timeout) {
  RunOptions options{state};
  if (!out.is_none()) options.out = borrow_named(out, "buffer", borrow_to_write);
  if (timeout) options.timeout.emplace(*timeout);
  return options;
}

// The library lets go of the interpreter's lock itself, unless the run is too brief to gain by it.

nb::dict run(const Model& model, nb::handle feeds, RunState* state, nb::handle out,
             Timeout timeout) {
  return to_dict(model.run(borrow_feeds(feeds), run_options(state, out, timeout)), out);
}

nb::list run_arrays(const Model& model, const nb::iterable& arrays) {
  std::vector<Tensor> inputs;
  for (const nb::handle array : arrays) inputs.push_back(borrow_to_read(array));
  nb::list outputs;
  for (auto& [name, tensor] : run_in_order(model, inputs)) outputs.append(wrap(std::move(tensor)));
  return outputs;
}

nb::list run_many(const Model& model, const nb::iterable& feeds, Timeout timeout) {
  std::vector<NamedTensors> requests;
  for (const nb::handle request : feeds) requests.push_back(borrow_feeds(request));
  nb::list results;
  for (const NamedTensors& outputs :
       model.run_many(requests, run_options(nullptr, nb::none(), timeout))) {
    results.append(to_dict(outputs));
  }
  return results;
}

// The runs whose threads are yet to enter and leave the interpreter, which must last until then.
std::atomic<int> unreported_runs = 0;
[[maybe_unused]] const int run_forgetter =
    pthread_atfork(nullptr, nullptr, [] { unreported_runs = 0; });

/// Calls `report` and gives up a reference to it.
void report_run(nb::handle report, RunFuture done) {
  {
    const Visit visit;
    const nb::gil_scoped_acquire interpreter;
    const nb::object owned = nb::steal(report);
    try {
      owned(std::move(done));
    } catch (nb::python_error& error) {
      error.discard_as_unraisable(owned);
    }
  }
  --unreported_runs;
}

RunFuture start_run(const Model& model, nb::handle feeds, RunState* state, nb::handle out,
                    Timeout timeout, nb::handle report) {
  RunFuture future =
      model.run_async(borrow_feeds(feeds), run_options(state, out, timeout),
                      [report](RunFuture done) { report_run(report, std::move(done)); });
  // The report needs the interpreter's lock, and so comes after these.
  report.inc_ref();
  ++unreported_runs;
  return future;
}

void await_reports() {
  const LongWork waiting;
  while (unreported_runs > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace

NamedTensors borrow_feeds(nb::handle feeds) {
  return borrow_named(feeds, "input", [](nb::handle array) { return borrow_array(array); });
}

nb::dict to_dict(const NamedTensors& tensors, nb::handle out) {
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) {
    const nb::object key = nb::cast(name);
    const nb::object given = out.is_none() ? nb::none() : out.attr("get")(key);
    arrays[key] = !given.is_none()                 ? given
                  : tensor.device() == Device::cpu ? to_numpy(tensor)
                                                   : nb::cast(tensor);
  }
  return arrays;
}

void bind_runs(nb::module_& module, nb::class_<Model>& model) {
  model
      .def("run", run, "inputs"_a, nb::kw_only(), "state"_a.none() = nb::none(),
           "out"_a.none() = nb::none(), "timeout"_a = nb::none(),
           "Runs the model on {name: array}, and returns new arrays by name in the graph's "
           "order.\n\n"
           "state: its inputs may be left out, and its outputs stay in it.\n"
           "out: {name: array} to write outputs into, which are then returned themselves.\n"
           "timeout: the seconds after which it raises TimeoutError.")
      .def("run_many", run_many, "requests"_a, nb::kw_only(), "timeout"_a = nb::none(),
           "Runs requests of any shapes together, with no padding. Each gets what `run` gives it.")
      .def(
          "run_async",
          [](nb::handle self, nb::handle feeds, nb::handle state, nb::handle out,
             nb::handle timeout) {
            // concurrent.futures takes milliseconds to import.
            return nb::module_::import_("tilecast._futures")
                .attr("RunFuture")(self, feeds, state, out, timeout);
          },
          "inputs"_a, nb::kw_only(), "state"_a.none() = nb::none(), "out"_a.none() = nb::none(),
          "timeout"_a.none() = nb::none(),
          "Queues a `run`, and returns a concurrent.futures.Future that can be awaited, and "
          "cancelled even while it runs.")
      .def("_run_in_order", run_arrays)
      .def("_start", start_run, "inputs"_a, "state"_a.none(), "out"_a.none(), "timeout"_a.none(),
           "report"_a);

  nb::class_<RunFuture>(module, "_Run")
      .def("running", &RunFuture::running)
      .def("cancel", &RunFuture::cancel)
      .def(
          "get", [](const RunFuture& self, nb::handle out) { return to_dict(self.get(), out); },
          "out"_a.none());
  module.def("_await_reports", await_reports);
}

}  // namespace tilecast::python
