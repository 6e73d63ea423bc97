// Reading and writing files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

namespace tilecast {

/// A regular file, open for reading. Its structure is parsed through a mapping, and its bulk is
/// read with `read`, which leaves no second copy in the process's resident memory.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  /// Stands for a file with these contents, which must outlive it.
  explicit InputFile(std::span<const std::byte> contents);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  bool in_memory() const { return descriptor_ < 0; }
  const std::filesystem::path& path() const { return path_; }
  std::int64_t size() const { return static_cast<std::int64_t>(bytes_.size()); }
  std::string_view bytes() const { return bytes_; }

  /// Fills `destination` from `offset` on. The range must lie within the file.
  void read(std::int64_t offset, std::span<std::byte> destination) const;

  /// Takes the pages that parsing has touched out of the process's resident memory.
  void drop_mapped_pages() const;

 private:
  std::filesystem::path path_;
  int descriptor_;
  std::string_view bytes_;
};

/// A file that appears under its name whole, on `commit`, or not at all.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path);
  /// Stands for a file whose contents go into `contents`, which must outlive it.
  explicit OutputFile(std::vector<std::byte>& contents) : descriptor_(-1), contents_(&contents) {}
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  /// Goes back to the start, to write over what is there.
  void rewind();
  void commit();

 private:
  [[noreturn]] void cannot_write() const;

  std::filesystem::path path_, draft_;
  int descriptor_;
  std::vector<std::byte>* contents_ = nullptr;
  std::size_t position_ = 0;  // In those.
};

/// Replaces the file in one step.
void write_file(const std::filesystem::path& path, std::string_view text);

/// Throws if `file` is empty or is a Git LFS pointer. `expected` is what it should have held.
void check_has_content(const InputFile& file, std::string_view expected);

}  // namespace tilecast
