// Reading and writing files.
#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>
#include <utility>

#include "base/check.h"

namespace tilecast {
namespace {

[[noreturn]] void cannot_read(const std::filesystem::path& path, int code) {
  if (code == ENOMEM) fail(ErrorKind::memory, "out of memory while reading \"{}\"", path.string());
  fail_system(code, fmt::format("cannot read \"{}\"", path.string()));
}

std::string_view map_whole(int descriptor, const std::filesystem::path& path) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) cannot_read(path, errno);
  if (S_ISDIR(status.st_mode)) cannot_read(path, EISDIR);
  check(S_ISREG(status.st_mode), "\"{}\" is a pipe or a device; expected a regular file",
        path.string());
  if (status.st_size == 0) return {};
  void* data = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (data == MAP_FAILED) cannot_read(path, errno);
  return {static_cast<const char*>(data), static_cast<std::size_t>(status.st_size)};
}

}  // namespace

InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) cannot_read(path_, errno);
  try {
    bytes_ = map_whole(descriptor_, path_);
  } catch (...) {
    close(descriptor_);
    throw;
  }
}

InputFile::InputFile(std::span<const std::byte> contents)
    : path_("<bytes>"),
      descriptor_(-1),
      bytes_(reinterpret_cast<const char*>(contents.data()), contents.size()) {}

InputFile::~InputFile() {
  if (in_memory()) return;
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
  close(descriptor_);
}

void InputFile::read(std::int64_t offset, std::span<std::byte> destination) const {
  if (in_memory()) {
    bytes_.copy(reinterpret_cast<char*>(destination.data()), destination.size(), offset);
    return;
  }
  while (!destination.empty()) {
    const ssize_t got = pread(descriptor_, destination.data(), destination.size(), offset);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) cannot_read(path_, errno);
    check(got > 0, "\"{}\" was truncated while it was being read", path_.string());
    destination = destination.subspan(got);
    offset += got;
  }
}

void InputFile::drop_mapped_pages() const {
  if (in_memory() || bytes_.empty()) return;
  madvise(const_cast<char*>(bytes_.data()), bytes_.size(), MADV_DONTNEED);
}

OutputFile::OutputFile(const std::filesystem::path& path) {
  std::error_code ignored;  // Opening the draft reports what is wrong with the path.
  path_ = std::filesystem::is_symlink(path, ignored)
              ? std::filesystem::weakly_canonical(path, ignored)
              : path;
  draft_ = path_.parent_path() / fmt::format(".tilecast-{:08x}.part", std::random_device()());
  struct stat old{};
  const bool replaces = stat(path_.c_str(), &old) == 0;
  check(!replaces || S_ISREG(old.st_mode) || S_ISDIR(old.st_mode),
        "\"{}\" is a pipe or a device; expected a regular file", path.string());
  descriptor_ = open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                     replaces ? old.st_mode & 0777 : 0666);
  if (descriptor_ < 0) cannot_write();
}

OutputFile::~OutputFile() {
  if (contents_ != nullptr) return;
  close(descriptor_);
  if (!draft_.empty()) unlink(draft_.c_str());
}

void OutputFile::write(std::span<const std::byte> bytes) {
  if (contents_ != nullptr) {
    contents_->resize(std::max(contents_->size(), position_ + bytes.size()));
    std::ranges::copy(bytes, contents_->data() + position_);
    position_ += bytes.size();
    return;
  }
  while (!bytes.empty()) {
    const ssize_t put = ::write(descriptor_, bytes.data(), bytes.size());
    if (put < 0 && errno != EINTR) cannot_write();
    if (put > 0) bytes = bytes.subspan(put);
  }
}

void OutputFile::rewind() {
  position_ = 0;
  if (contents_ == nullptr && lseek(descriptor_, 0, SEEK_SET) != 0) cannot_write();
}

void OutputFile::commit() {
  if (contents_ != nullptr) return;
  if (fsync(descriptor_) != 0 || rename(draft_.c_str(), path_.c_str()) != 0) cannot_write();
  draft_.clear();
}

void OutputFile::cannot_write() const {
  const int code = errno;
  fail_system(code, fmt::format("cannot write \"{}\"", path_.string()));
}

void write_file(const std::filesystem::path& path, std::string_view text) {
  OutputFile file(path);
  file.write(text);
  file.commit();
}

void check_has_content(const InputFile& file, std::string_view expected) {
  check(file.size() > 0, "\"{}\" is empty; expected {}", file.path().string(), expected);
  check(!file.bytes().starts_with("version https://git-lfs"),
        "\"{}\" is a Git LFS pointer of {} bytes; expected {}. Fetch the real file with "
        "`git lfs pull`",
        file.path().string(), file.size(), expected);
}

}  // namespace tilecast
