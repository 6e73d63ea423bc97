// NumPy's .npy files: a magic string, a version, a Python dictionary as text, and the data.
#include <tilecast/npy.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/file.h"
#include "base/text.h"
#include "layout/axes.h"
#include "tensor/storage.h"

namespace tilecast {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

/// The text after `'key':`.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t place = header.find(key);
  const std::size_t start = header.find_first_not_of("'\": ", place + key.size());
  check(place != std::string_view::npos && start != std::string_view::npos, "its header has no {}",
        key);
  return header.substr(start);
}

Dims parse_shape(std::string_view text) {
  check(text.starts_with('('), "its shape is no tuple");
  Dims shape;
  for (const char* at = text.begin() + 1; at != text.end() && *at != ')';) {
    int64_t size = 0;
    const auto [end, error] = std::from_chars(at, text.end(), size);
    check(error != std::errc::result_out_of_range, "its shape is too large");
    if (end != at) shape.push_back(size);
    at = end != at ? end : at + 1;
  }
  return shape;
}

/// As in "f4".
std::string code_of(DType dtype) { return fmt::format("{}{}", info(dtype).kind, size_of(dtype)); }

DType parse_dtype(std::string_view code) {
  for (const DTypeInfo& type : kDTypes) {
    if (code.substr(1) == code_of(type.dtype)) return type.dtype;
  }
  fail(ErrorKind::unsupported, "its dtype \"{}\" is not supported; bool, integers and floats are",
       code);
}

Tensor read_npy(const InputFile& file) {
  const std::string_view bytes = file.bytes();
  constexpr std::size_t kLengthAt = kMagic.size() + 2;
  check(bytes.starts_with(kMagic), "it is not a .npy file");
  const std::size_t length_bytes = bytes.size() > kLengthAt && bytes[kMagic.size()] == 1 ? 2 : 4;
  std::uint32_t length = 0;
  if (bytes.size() >= kLengthAt + length_bytes) {
    std::memcpy(&length, &bytes[kLengthAt], length_bytes);
  }
  const auto start = static_cast<int64_t>(kLengthAt + length_bytes + length);
  check(start <= file.size(), "it is truncated within its header");
  const std::string_view header = bytes.substr(kLengthAt + length_bytes, length);

  const std::string_view descr = value_of(header, "descr");
  const DType dtype = parse_dtype(descr.substr(0, descr.find_first_of("'\"", 1)));
  const Dims shape = parse_shape(value_of(header, "shape"));
  Dims order = iota(shape.size());
  if (value_of(header, "fortran_order").starts_with("True")) std::ranges::reverse(order);
  const Layout layout = Layout::dense(shape, order);
  const int64_t size = size_of(dtype);
  check(layout.numel() * size <= file.size() - start,
        "it is truncated: {} of shape {} takes {} bytes, but {} are there", dtype, shape,
        layout.numel() * size, file.size() - start);

  const Tensor tensor = empty(shape, dtype);
  const std::span<std::byte> data = bytes_of(tensor);
  file.read(start, data);
  for (int64_t at = 0; descr.starts_with('>') && at < std::ssize(data); at += size) {
    std::ranges::reverse(data.subspan(at, size));
  }
  return {tensor.storage(), dtype, layout};
}

}  // namespace

Tensor load_npy(const std::filesystem::path& path) {
  const InputFile file(path);
  check_has_content(file, "a .npy file");
  try {
    return read_npy(file);
  } catch (const Error& error) {
    throw error.within(in_quotes(path.string()));
  }
}

void save_npy(const std::filesystem::path& path, const Tensor& tensor) {
  check_supported(tensor.dtype() != DType::bfloat16, "a .npy file cannot hold bfloat16");
  std::string header =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  code_of(tensor.dtype()), join(tensor.shape()), tensor.dim() == 1 ? "," : "");
  // The data starts at a multiple of 64.
  constexpr int64_t kPrefix = kMagic.size() + 4;
  header.resize(round_up(kPrefix + count(header) + 1, 64) - kPrefix - 1, ' ');
  header += '\n';
  OutputFile file(path);
  file.write(kMagic);
  file.write(std::string{1, 0, static_cast<char>(header.size() & 0xff),
                         static_cast<char>(header.size() >> 8)});
  file.write(header);
  file.write(bytes_of(tensor.contiguous()));
  file.commit();
}

}  // namespace tilecast
