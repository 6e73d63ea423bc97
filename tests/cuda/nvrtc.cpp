// NVRTC's functions. A kernel must pass the real NVRTC, and is then compiled for the host. The
// results are kept in the build folder.
#include <dlfcn.h>
#include <nvrtc.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

struct _nvrtcProgram {
  std::string text;
  std::vector<const char*> headers, names;
  std::string log, library;
};

namespace {

#define REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(real_nvrtc(), #function))

void* real_nvrtc() {
  static void* const library = dlopen(REAL_NVRTC, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  return library;
}

nvrtcResult compile_for_gpu(_nvrtcProgram& own, int count, const char* const* options) {
  nvrtcProgram program = nullptr;
  REAL(nvrtcCreateProgram)(&program, own.text.c_str(), "kernel.cu",
                           static_cast<int>(own.names.size()), own.headers.data(),
                           own.names.data());
  std::vector<const char*> all(options, options + count);
  all.push_back("--no-cache");  // Its cache lies in the driver.
  const nvrtcResult result = REAL(nvrtcCompileProgram)(program, count + 1, all.data());
  std::size_t size = 0;
  REAL(nvrtcGetProgramLogSize)(program, &size);
  own.log.resize(size);
  REAL(nvrtcGetProgramLog)(program, own.log.data());
  REAL(nvrtcDestroyProgram)(&program);
  return result;
}

std::string contents_of(const std::filesystem::path& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

/// A misaligned load traps, as it would on the GPU.
bool compile_for_host(_nvrtcProgram& program) {
  const std::filesystem::path folder = program.library + "." + std::to_string(gettid());
  std::filesystem::create_directories(folder);
  for (std::size_t i = 0; i < program.names.size(); ++i)
    std::ofstream(folder / program.names[i]) << program.headers[i];
  std::ofstream(folder / "primitives.cuh") << contents_of(HOST_PRIMITIVES);
  std::ofstream(folder / "kernel.cpp") << program.text;
  std::ostringstream command;
  command << "cd " << folder << " && " << std::quoted(HOST_COMPILER)
          << " -std=c++17 -w -pipe -shared -fPIC -nostdlib -Wl,-Bsymbolic -fno-gnu-unique "
             "-fno-builtin -ffp-contract=off"
             " -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error kernel.cpp -o "
             "kernel.so -lgcc 2> log";
  // NOLINTNEXTLINE(bugprone-command-processor): the command redirects its output.
  const bool compiled = std::system(command.str().c_str()) == 0;
  program.log = contents_of(folder / "log");
  if (compiled) std::filesystem::rename(folder / "kernel.so", program.library);
  std::filesystem::remove_all(folder);
  return compiled;
}

nvrtcResult give_text(const std::string& text, char* place) {
  std::memcpy(place, text.c_str(), text.size() + 1);
  return NVRTC_SUCCESS;
}

}  // namespace

const char* nvrtcGetErrorString(nvrtcResult /*result*/) { return "refused by the emulator"; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* text, const char* /*name*/,
                               int count, const char* const* headers, const char* const* names) {
  *program = new _nvrtcProgram{text, {headers, headers + count}, {names, names + count}};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  std::string all = program->text + contents_of(HOST_PRIMITIVES);
  for (std::size_t i = 0; i < program->names.size(); ++i) {
    const bool optional = std::strcmp(program->names[i], "attention.cuh") == 0;
    if (!optional || program->text.find(program->names[i]) != std::string::npos)
      all += program->headers[i];
  }
  program->library = KERNEL_FOLDER "/" + std::to_string(std::hash<std::string>()(all)) + ".so";
  if (std::filesystem::exists(program->library)) return NVRTC_SUCCESS;
  const nvrtcResult result = compile_for_gpu(*program, count, options);
  return result != NVRTC_SUCCESS || compile_for_host(*program) ? result : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, std::size_t* size) {
  *size = program->log.size() + 1;
  return NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  return give_text(program->log, log);
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, std::size_t* size) {
  *size = program->library.size() + 1;
  return NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* code) {
  return give_text(program->library, code);
}
