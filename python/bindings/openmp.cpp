// Running on the OpenMP threads of another library in the process.
#include "openmp.h"

#include <dlfcn.h>
#include <pthread.h>

#include "base/guest_team.h"

namespace tilecast::python {
namespace {

// A forked child lacks the threads of its parent's team, and libgomp would wait for them.
bool is_forked_child = false;
[[maybe_unused]] const int child_marker =
    pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

/// GCC's entry points, which the runtimes of LLVM and Intel have too.
struct OpenMp {
  using Parallel = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);
  using Member = int (*)();
  Parallel parallel = reinterpret_cast<Parallel>(dlsym(RTLD_DEFAULT, "GOMP_parallel"));
  Member member = reinterpret_cast<Member>(dlsym(RTLD_DEFAULT, "omp_get_thread_num"));
};

const OpenMp& openmp() {
  static const OpenMp found;
  return found;
}

void fork_openmp(int size, TaskFunction work) {
  const auto body = [](void* data) { (*static_cast<TaskFunction*>(data))(0, openmp().member()); };
  openmp().parallel(body, &work, size, 0);
}

}  // namespace

nanobind::object call_on_openmp(int threads, const nanobind::callable& function,
                                const nanobind::args& args) {
  const bool usable =
      openmp().parallel != nullptr && openmp().member != nullptr && !is_forked_child;
  const GuestTeam team(usable ? threads : 0, fork_openmp);
  return function(*args);
}

}  // namespace tilecast::python
