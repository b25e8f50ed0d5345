#include "formats/arrays/npy_format.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>

#include "base/error.h"
#include "base/limits.h"

namespace turnout {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

/// NumPy's name for the type, without the byte order. Empty if NumPy lacks the type.
std::string type_code(DType dtype) {
  if (dtype == DType::bf16 || info(dtype).kind == DTypeKind::storage) return {};
  constexpr std::string_view letters = "biufc";  // in the order of DTypeKind
  return fmt::format("{}{}", letters[static_cast<int>(info(dtype).kind)], byte_width(dtype));
}

struct Header {
  DType dtype = DType::f32;
  bool big_endian = false;
  bool fortran_order = false;
  Extents extents;
};

/// Reads the Python dictionary that describes the array.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : text_(text) {}

  Header parse() {
    Header header;
    std::optional<std::string_view> type;
    bool has_shape = false;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr") {
        if (accept("[")) fail(ErrorCode::unsupported, "structured arrays are not supported");
        type = quoted();
      } else if (key == "fortran_order") {
        header.fortran_order = accept("True");
        if (!header.fortran_order) expect("False");
      } else if (key == "shape") {
        header.extents = tuple();
        has_shape = true;
      } else {
        damaged();
      }
      accept(",");
    }
    if (!type || !has_shape) damaged();
    header.big_endian = type->starts_with('>');
    header.dtype = find_type(*type);
    return header;
  }

 private:
  [[noreturn]] static void damaged() { fail(ErrorCode::invalid_file, "the npy header is damaged"); }

  static DType find_type(std::string_view type) {
    const std::string_view code = type.substr(type.find_first_of("<>|=") == 0 ? 1 : 0);
    for (const DTypeInfo& entry : all_dtypes()) {
      if (!code.empty() && type_code(entry.dtype) == code) return entry.dtype;
    }
    fail(ErrorCode::unsupported, "NumPy type '{}' is not supported: expected numbers or booleans",
         type);
  }

  bool accept(std::string_view token) {
    text_.remove_prefix(std::min(text_.find_first_not_of(" \t\r\n"), text_.size()));
    if (!text_.starts_with(token)) return false;
    text_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) damaged();
  }

  std::string_view quoted() {
    const std::string_view mark = accept("\"") ? "\"" : "'";
    if (mark == "'") expect(mark);
    const std::string_view content = text_.substr(0, text_.find(mark));
    if (std::ranges::any_of(content, [](unsigned char c) { return c < ' '; })) damaged();
    text_.remove_prefix(content.size());
    expect(mark);
    return content;
  }

  Extents tuple() {
    Extents extents;
    expect("(");
    while (!accept(")")) {
      int64_t extent = 0;
      const auto [end, error] = std::from_chars(text_.data(), text_.data() + text_.size(), extent);
      if (error != std::errc() || extent < 0) damaged();
      text_.remove_prefix(end - text_.data());
      if (std::ssize(extents) == limits::rank)
        fail(ErrorCode::unsupported, "the array has more than {} axes", limits::rank);
      extents.push_back(extent);
      accept("L");  // Python 2 marks long integers
      accept(",");
    }
    return extents;
  }

  std::string_view text_;
};

Array from_fortran_order(const Array& stored) {
  Array result(stored.dtype(), stored.extents());
  if (stored.size() == 0) return result;
  Extents strides;
  int64_t stride = 1;
  for (const int64_t extent : stored.extents()) {
    strides.push_back(stride);
    stride *= extent;
  }
  copy_strided(result.bytes().data(), stored, stored.extents(), strides, 0);
  return result;
}

Array swap_bytes(const Array& stored) {
  const Bytes bytes = Bytes::copy_of(stored.bytes().text());
  const bool is_complex = info(stored.dtype()).kind == DTypeKind::complex;
  const std::size_t width = byte_width(stored.dtype()) / (is_complex ? 2 : 1);
  for (std::size_t start = 0; start < bytes.size(); start += width) {
    std::reverse(bytes.data() + start, bytes.data() + start + width);
  }
  return {stored.dtype(), stored.extents(), bytes};
}

}  // namespace

Array decode_npy(const Bytes& file) {
  if (!file.text().starts_with(magic)) fail(ErrorCode::invalid_file, "not an npy file");
  const int version = std::to_integer<int>(*file.slice(magic.size(), 2).data());
  if (version < 1 || version > 3) {
    fail(ErrorCode::unsupported, "npy version {} is not supported", version);
  }
  const Bytes length_field = file.slice(magic.size() + 2, version == 1 ? 2 : 4);
  std::size_t length = 0;
  std::memcpy(&length, length_field.data(), length_field.size());
  if (length > limits::npy_header_bytes)
    fail(ErrorCode::invalid_file, "its header of {} bytes is above the limit of {}", length,
         limits::npy_header_bytes);
  const std::size_t start = magic.size() + 2 + length_field.size();
  const Header header = HeaderParser(file.slice(start, length).text()).parse();

  const Size needed = TensorType{header.dtype, to_shape(header.extents)}.bytes();
  Array array(header.dtype, header.extents, file.slice(start + length, needed.value()));
  if (header.fortran_order) array = from_fortran_order(array);
  return header.big_endian ? swap_bytes(array) : array;
}

std::string npy_header(const Array& array) {
  const std::string code = type_code(array.dtype());
  if (code.empty()) {
    fail(ErrorCode::unsupported, "NumPy has no type for {}: cast the array first", array.dtype());
  }
  std::string text =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  byte_width(array.dtype()) == 1 ? '|' : '<', code,
                  fmt::join(array.extents(), ", "), array.extents().size() == 1 ? "," : "");
  constexpr std::size_t alignment = 64;
  constexpr std::size_t prefix = magic.size() + 4;
  text.append(alignment - 1 - ((prefix + text.size()) % alignment), ' ');
  text += '\n';
  if (text.size() > UINT16_MAX) fail(ErrorCode::unsupported, "the array has too many axes");
  const std::string version_and_length{1, 0, static_cast<char>(text.size() % 256),
                                       static_cast<char>(text.size() / 256)};
  return std::string(magic) + version_and_length + text;
}

}  // namespace turnout
