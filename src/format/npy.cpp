// NumPy's .npy files: a magic string, a version, a Python dictionary as text, and the data.
#include <tilecast/npy.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>

#include "base/file.h"
#include "base/text.h"
#include "layout/axes.h"
#include "tensor/storage.h"

namespace tilecast {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

/// As in "f4".
std::string code_of(DType dtype) { return fmt::format("{}{}", info(dtype).kind, size_of(dtype)); }

/// What NumPy calls the dtypes of a kind that tilecast lacks.
std::string_view kind_name(char kind) {
  switch (kind) {
    case 'c': return "complex";
    case 'f': return "long double";
    case 'm': return "timedelta";
    case 'M': return "datetime";
    case 'O': return "object";
    case 'S': return "bytes";
    case 'U': return "string";
    case 'V': return "void";
    default: return "unknown";
  }
}

/// `descr` is a byte order and a code.
DType parse_dtype(std::string_view descr) {
  check(descr.size() >= 2 && descr.find_first_of("<>|=") == 0, "its dtype \"{}\" is malformed",
        descr);
  for (const DTypeInfo& type : kDTypes) {
    if (descr.substr(1) == code_of(type.dtype)) return type.dtype;
  }
  fail(ErrorKind::unsupported,
       "its dtype \"{}\" ({}) is not supported; bool, integers and floats are", descr,
       kind_name(descr[1]));
}

struct NpyHeader {
  std::string_view descr;
  std::optional<bool> fortran_order;
  std::optional<Dims> shape;
};

class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  NpyHeader parse() {
    NpyHeader header;
    expect("{");
    read_items("}", [&] {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr") {
        check_supported(!take("[") && !take("("), "structured dtypes are not supported");
        header.descr = quoted();
      } else if (key == "fortran_order") {
        header.fortran_order = take("True");
        if (!*header.fortran_order) expect("False");
      } else {
        check(key == "shape", "its header has the unknown key \"{}\"", key);
        header.shape = tuple();
      }
    });
    check(!header.descr.empty() && header.fortran_order && header.shape,
          "its header must have descr, fortran_order and shape");
    return header;
  }

 private:
  /// Skips white space, and then `token` if that comes next.
  bool take(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) { check(take(token), "its header lacks a \"{}\"", token); }

  void read_items(std::string_view end, const auto& read_item) {
    while (!take(end)) {
      read_item();
      if (!take(",")) return expect(end);
    }
  }

  std::string_view quoted() {
    const std::string_view quote = take("\"") ? "\"" : "'";
    if (quote == "'") expect(quote);
    const std::string_view text = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(text.size());
    expect(quote);
    return text;
  }

  Dims tuple() {
    Dims shape;
    expect("(");
    read_items(")", [&] {
      int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), size);
      check(error == std::errc(), "its shape must hold integers of 64 bits");
      shape.push_back(size);
      rest_.remove_prefix(end - rest_.begin());
      take("L");  // Python 2 wrote this.
    });
    return shape;
  }

  std::string_view rest_;
};

/// The dictionary's text, which ends where the data starts.
std::string_view header_text(std::string_view bytes) {
  constexpr std::size_t kLengthAt = kMagic.size() + 2;
  check(!bytes.starts_with("PK"),
        "it is a ZIP archive, such as .npz; save each array with numpy.save");
  check(bytes.starts_with(kMagic), "it is not a .npy file");
  check(bytes.size() >= kLengthAt + 4, "it is truncated within its header");
  const int major = static_cast<unsigned char>(bytes[kMagic.size()]);
  check_supported(1 <= major && major <= 3, "it has format version {}, but 1 to 3 are supported",
                  major);
  const std::size_t length_bytes = major == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, &bytes[kLengthAt], length_bytes);
  check(kLengthAt + length_bytes + length <= bytes.size(), "it is truncated within its header");
  return bytes.substr(kLengthAt + length_bytes, length);
}

Tensor read_npy(const InputFile& file) {
  const std::string_view text = header_text(file.bytes());
  const int64_t start = text.end() - file.bytes().begin();
  const NpyHeader header = HeaderParser(text).parse();
  const DType dtype = parse_dtype(header.descr);
  const Dims& shape = *header.shape;
  Dims order = iota(shape.size());
  if (*header.fortran_order) std::ranges::reverse(order);
  const Layout layout = Layout::dense(shape, order);
  const int64_t size = size_of(dtype);
  check(layout.numel() * size <= file.size() - start,
        "it is truncated: {} of shape {} takes {} bytes, but {} are there", dtype, shape,
        layout.numel() * size, file.size() - start);

  const Tensor tensor = empty(shape, dtype);
  const std::span<std::byte> data = bytes_of(tensor);
  file.read(start, data);
  for (int64_t at = 0; header.descr.starts_with('>') && at < std::ssize(data); at += size) {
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
