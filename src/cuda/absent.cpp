// What stands for the back end in a build without it.
#include "base/accelerator.h"
#include "base/check.h"
#include "ops/backend.h"

namespace tilecast {
namespace {

[[noreturn]] void refuse_cuda() {
  fail(ErrorKind::unsupported,
       "device \"cuda\" is not in this build of tilecast; build it with -DTILECAST_CUDA=ON");
}

}  // namespace

const Accelerator& accelerator() { refuse_cuda(); }
const Backend& device_backend() { refuse_cuda(); }

}  // namespace tilecast
