// tilecast.profile and tilecast.Profile.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <tilecast/profile.h>

#include "base/check.h"
#include "bindings.h"

namespace tilecast::python {
namespace {

using namespace nb::literals;
using Released = nb::call_guard<nb::gil_scoped_release>;

/// A profile that records during a `with` block.
class ProfileBlock {
 public:
  explicit ProfileBlock(const ProfileOptions& options) : options_(options) {}

  ProfileBlock& enter() {
    check(!profile_, "a profile records once; make a new one with tilecast.profile()");
    profile_.emplace(options_);
    return *this;
  }

  Profile& get() {
    check(profile_.has_value(), "the profile has not begun; use it in a `with` statement");
    return *profile_;
  }

 private:
  ProfileOptions options_;
  std::optional<Profile> profile_;
};

template <class Result, class... Args>
auto method(Result (Profile::*member)(Args...) const) {
  return [member](ProfileBlock& block, Args... args) { return (block.get().*member)(args...); };
}

}  // namespace

void bind_profile(nb::module_& module) {
  nb::class_<ProfileBlock>(module, "Profile", "What ran in the process during a `with` block.")
      .def("__enter__", &ProfileBlock::enter, nb::rv_policy::none)
      .def("__exit__", [](ProfileBlock& block, const nb::args&) { block.get().stop(); })
      .def_prop_ro("bytes_copied", method(&Profile::bytes_copied),
                   "The bytes that were copied for their layout alone.")
      .def("table", method(&Profile::table), "rows"_a = 20, Released(),
           "The report as text, with the `rows` slowest kernels.")
      .def("json", method(&Profile::json), Released(), "The report as JSON.")
      .def(
          "report",
          [](nb::handle self) {
            return nb::module_::import_("json").attr("loads")(self.attr("json")());
          },
          "The report as a dict, with the keys of the JSON.")
      .def("export_json", method(&Profile::export_json), "path"_a, Released(),
           "Writes the report as JSON.")
      .def("export_chrome_trace", method(&Profile::export_chrome_trace), "path"_a, Released(),
           "Writes a timeline for Perfetto, with a lane for each thread.")
      .def("export_html", method(&Profile::export_html), "path"_a, Released(),
           "Writes one page with the roofline, the timeline, the arena and every kernel.");

  module.def(
      "profile",
      [](bool record_shapes, std::int64_t max_events) {
        return ProfileBlock({record_shapes, max_events});
      },
      nb::kw_only(), "record_shapes"_a = false, "max_events"_a = ProfileOptions().max_events,
      "Profiles the model runs and eager calls of a `with` block.\n\n"
      "`record_shapes` keeps shapes, and calls of different shapes apart. The timeline ends after\n"
      "`max_events`; the figures cover every call.");
}

}  // namespace tilecast::python
