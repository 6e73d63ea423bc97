// Compiles jitted kernels, and keeps them in memory and in the user's cache folder.
//
// A file is named by the hash of all that made it, appears in one step, and ends with the hash of
// its contents. So processes share the folder without locks, and a damaged file is made again.
#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <sstream>

#include "base/cpu.h"
#include "base/file.h"
#include "base/library.h"
#include "base/text.h"
#include "dsl/jit.h"
#include "ops/blaze.h"

namespace tilecast::dsl {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr std::size_t kLibrariesKept = 256;
// Some 16 KiB each.
constexpr std::size_t kFilesKept = 4096;

std::string environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : "";
}

Words split(const std::string& text, char separator) {
  Words words;
  std::istringstream stream(text);
  for (std::string word; std::getline(stream, word, separator);) {
    if (!word.empty()) words.push_back(word);
  }
  return words;
}

/// The program, and any arguments that CXX gives it. No shell reads them.
Words compiler_command() {
  Words command = split(environment("CXX"), ' ');
  const Words names = command.empty() ? Words{"c++", "g++", "clang++"} : Words{command[0]};
  for (const std::string& name : names) {
    const bool is_path = name.contains('/');
    for (const std::string& folder : is_path ? Words{""} : split(environment("PATH"), ':')) {
      const fs::path path = fs::path(folder) / name;
      std::error_code ignored;
      if (!fs::is_regular_file(path, ignored) || access(path.c_str(), X_OK) != 0) continue;
      command.resize(std::max<std::size_t>(command.size(), 1));
      command[0] = path;
      return command;
    }
  }
  fail(ErrorKind::unsupported,
       "jit=True needs a C++ compiler, but found no {}. Install GCC or Clang, name one in CXX, or "
       "leave jit off, which needs none",
       join(names, in_quotes, " or "));
}

Words flags() {
  std::string text =
      "-std=c++2a -O2 -w -shared -fPIC -nostdlib -fwrapv -ffp-contract=off -fno-math-errno "
      "-fno-trapping-math -fno-strict-aliasing -fno-stack-protector -fno-exceptions";
  if (cpu().isa >= Isa::avx2) text += " -mavx2 -mfma -mf16c";
  if (cpu().isa >= Isa::avx512) text += " -mavx512f -mavx512bw -mavx512dq -mavx512vl";
  return split(text, ' ');
}

fs::path cache_folder() {
  fs::path folder = environment("TILECAST_CACHE_DIR");
  if (folder.empty()) {
    const fs::path caches = environment("XDG_CACHE_HOME");
    const fs::path home = environment("HOME");
    check(caches.is_absolute() || !home.empty(),
          "jitted kernels need a cache folder; set HOME or TILECAST_CACHE_DIR");
    folder = (caches.is_absolute() ? caches : home / ".cache") / "tilecast";
  }
  folder = fs::absolute(folder) / "kernels";
  std::error_code ignored;  // What follows reports it.
  fs::create_directories(folder.parent_path(), ignored);
  struct stat status{};
  if ((mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) || stat(folder.c_str(), &status) != 0) {
    const int code = errno;
    fail_system(code,
                fmt::format("cannot make the cache folder \"{}\" (TILECAST_CACHE_DIR moves it)",
                            folder.string()));
  }
  check(status.st_uid == geteuid() && (status.st_mode & 022) == 0,
        "others can write to \"{}\", so no code is loaded from it; set TILECAST_CACHE_DIR",
        folder.string());
  return folder;
}

std::string seal_of(std::string_view contents) {
  return fmt::format("{:016x}", XXH3_64bits(contents.data(), contents.size()));
}

/// Nothing if it is missing or damaged.
std::optional<Library> open_cached(const fs::path& path) {
  try {
    const InputFile file(path);
    const std::string_view bytes = file.bytes();
    const std::size_t size = bytes.size() - std::min(bytes.size(), seal_of("").size());
    if (bytes.substr(size) != seal_of(bytes.substr(0, size))) return std::nullopt;
    utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
    return Library(path);
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// Removes the entries that were used longest ago, with what killed processes have left.
void prune(const fs::path& folder) {
  std::error_code ignored;  // Another process may be pruning too.
  std::vector<std::pair<fs::file_time_type, fs::path>> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    entries.emplace_back(entry.last_write_time(ignored), entry.path());
  }
  if (entries.size() <= kFilesKept) return;
  std::ranges::sort(entries);
  for (const auto& [time, path] : std::span(entries).first(entries.size() - kFilesKept * 3 / 4)) {
    fs::remove_all(path, ignored);
  }
}

/// Whether it succeeded. All that it prints goes to `log`.
bool run(Words command, const fs::path& log) {
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int code = posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) fail_system(code, fmt::format("cannot run the compiler \"{}\"", command[0]));
  // Where the host ignores SIGCHLD there is no status, and the output alone tells.
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

class Workshop {
 public:
  explicit Workshop(const fs::path& folder) {
    std::string name = folder / "draft-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) {
      const int code = errno;
      fail_system(code, fmt::format("cannot write to \"{}\"", folder.string()));
    }
    path_ = name;
  }
  Workshop(const Workshop&) = delete;
  Workshop& operator=(const Workshop&) = delete;
  ~Workshop() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  void compile(const std::string& source, const fs::path& target) const {
    constexpr std::size_t kLongestLog = 2000;
    const fs::path built = path_ / "kernel.so";
    write_file(path_ / "kernel.cpp", source);
    Words command = compiler_command();
    std::ranges::copy(flags(), std::back_inserter(command));
    command.insert(command.end(), {path_ / "kernel.cpp", "-o", built});
    if (!run(command, path_ / "log") || !fs::exists(built)) {
      fail(ErrorKind::unsupported, "the C++ compiler \"{}\" failed on a jitted kernel:\n{}",
           command[0], InputFile(path_ / "log").bytes().substr(0, kLongestLog));
    }
    const InputFile library(built);
    write_file(target, std::string(library.bytes()) + seal_of(library.bytes()));
  }

 private:
  fs::path path_;
};

Library load_or_compile(const std::string& source, const std::string& name) {
  const fs::path folder = cache_folder();
  if (std::optional<Library> cached = open_cached(folder / name)) return *std::move(cached);
  prune(folder);
  Workshop(folder).compile(source, folder / name);
  return Library(folder / name);
}

}  // namespace

void expect_compiler() { compiler_command(); }

std::vector<TileFunction> compile_tiles(std::span<const TileJob> jobs) {
  static auto* const libraries = new BlazeCache<Library>(kLibrariesKept);
  const JitSource source = jit_source(jobs);
  std::vector<TileFunction> functions(jobs.size());
  if (source.tiles.empty()) return functions;
  const std::string recipe = cpu().name + join(flags()) + source.text;
  const XXH128_hash_t hash = XXH3_128bits(recipe.data(), recipe.size());
  const std::array key{static_cast<int64_t>(hash.high64), static_cast<int64_t>(hash.low64)};
  const std::shared_ptr<const Library> library = libraries->get(key, [&] {
    return load_or_compile(source.text, fmt::format("{:016x}{:016x}.so", hash.high64, hash.low64));
  });

  for (const int tile : source.tiles) {
    using Entry = void(const StepOperand*, int64_t, int64_t, void*, const StepFunction*);
    auto* entry = library->find<Entry>(fmt::format("tile{}", tile).c_str());
    check(entry != nullptr, "the compiler's output lacks a jitted kernel");
    functions[tile] = [entry, library, steps = source.steps](
                          const StepOperand* operands, int64_t rows, int64_t columns,
                          void* totals) { entry(operands, rows, columns, totals, steps.data()); };
  }
  return functions;
}

}  // namespace tilecast::dsl
