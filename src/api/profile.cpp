// The public face of the profiler.
#include <tilecast/profile.h>

#include "profiler/analysis.h"
#include "profiler/machine.h"
#include "profiler/reports.h"

namespace tilecast {
namespace {

ProfileReport report_on(const Recording& recording) {
  return analyse(recording, &machine_limits, &gpu_limits);
}

}  // namespace

Profile::Profile(const ProfileOptions& options) : recorder_(std::make_shared<Recorder>(options)) {}

void Profile::stop() { recorder_->stop(); }

std::int64_t Profile::bytes_copied() const { return recorder_->bytes_copied(); }

ProfileReport Profile::report() const { return report_on(recorder_->snapshot()); }

std::string Profile::table(int rows) const { return as_table(report(), rows); }

std::string Profile::json() const { return as_json(report()); }

void Profile::export_json(const std::filesystem::path& path) const { write_file(path, json()); }

void Profile::export_chrome_trace(const std::filesystem::path& path) const {
  OutputFile file(path);
  write_chrome_trace(recorder_->snapshot(), file);
  file.commit();
}

void Profile::export_html(const std::filesystem::path& path) const {
  const Recording recording = recorder_->snapshot();
  write_file(path, as_html(report_on(recording), recording));
}

}  // namespace tilecast
