// A profile in its four written forms.
#pragma once

#include "base/file.h"
#include "profiler/recorder.h"

namespace tilecast {

/// For a terminal, with the `rows` slowest kernels.
std::string as_table(const ProfileReport& report, int rows);
std::string as_json(const ProfileReport& report);
void write_chrome_trace(const Recording& recording, OutputFile& file);
std::string as_html(const ProfileReport& report, const Recording& recording);

}  // namespace tilecast
