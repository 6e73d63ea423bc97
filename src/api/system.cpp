// What this build of tilecast is, and what it runs on.
#include <tilecast/system.h>

#include "base/cpu.h"

namespace tilecast {

std::string_view version() { return TILECAST_VERSION; }

std::string_view isa() { return isa_name(cpu().isa); }

}  // namespace tilecast
