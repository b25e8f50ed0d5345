#include "formats/arrays/tensor_proto.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <set>

#include "base/error.h"
#include "formats/arrays/onnx_files.h"
#include "formats/arrays/protobuf.h"
#include "formats/arrays/quoting.h"

namespace turnout::onnx {
namespace {

constexpr auto element_types = std::to_array<std::pair<int64_t, DType>>({
    {1, DType::f32},
    {2, DType::u8},
    {3, DType::i8},
    {4, DType::u16},
    {5, DType::i16},
    {6, DType::i32},
    {7, DType::i64},
    {9, DType::boolean},
    {10, DType::f16},
    {11, DType::f64},
    {12, DType::u32},
    {13, DType::u64},
    {14, DType::complex64},
    {15, DType::complex128},
    {16, DType::bf16},
    {17, DType::f8e4m3},
    {19, DType::f8e5m2},
});

/// The field that holds elements of this type as numbers. Any type may use raw_data instead.
std::string_view field_for(DType dtype) {
  switch (dtype) {
    case DType::f32:
    case DType::complex64: return "float_data";
    case DType::f64:
    case DType::complex128: return "double_data";
    case DType::i64: return "int64_data";
    case DType::u32:
    case DType::u64: return "uint64_data";
    default: return "int32_data";
  }
}

bool is_narrow(int64_t element_type) {
  return element_type >= static_cast<int64_t>(Narrow::float8e4m3fnuz) &&
         element_type <= static_cast<int64_t>(Narrow::int2);
}

/// Numbers in another type's field would be taken for the bits of this one.
void check_fields(const TensorProto& tensor, const std::set<std::string_view>& filled) {
  if (filled.size() > 1) {
    malformed(fmt::format("tensor {} has its elements in {}; expected one field",
                          in_quotes(std::string(tensor.name)), fmt::join(filled, " and ")));
  }
  const auto* known =
      std::ranges::find(element_types, tensor.element_type, &std::pair<int64_t, DType>::first);
  // An unsupported type is refused only if the tensor is used.
  if (filled.empty() || (known == element_types.end() && !is_narrow(tensor.element_type))) return;
  const std::string_view expected = field_for(to_element_type(tensor.element_type).dtype);
  if (!filled.contains(expected) && !filled.contains("raw_data")) {
    malformed(fmt::format("tensor {} has its elements in {}; expected {} or raw_data",
                          in_quotes(std::string(tensor.name)), *filled.begin(), expected));
  }
}

int bits_of(Narrow narrow) {
  if (narrow == Narrow::int2 || narrow == Narrow::uint2) return 2;
  return narrow >= Narrow::uint4 && narrow <= Narrow::float4e2m1 ? 4 : 8;
}

/// Several elements share a byte, the first in its lowest bits.
Array unpacked(const Bytes& packed, ElementType type, const Extents& extents) {
  const int bits = bits_of(type.narrow);
  const int64_t count = element_count(extents);
  if (count < 0 || ceil_divide(count, 8 / bits) != static_cast<int64_t>(packed.size())) {
    fail(ErrorCode::invalid_file, "{} bytes do not hold {} elements of {} bits", packed.size(),
         count, bits);
  }
  Array array(type.dtype, extents);
  const int sign = is_signed(type.dtype) ? 1 << (bits - 1) : 0;
  for (int64_t i = 0; i < count; ++i) {
    const int code =
        (static_cast<int>(packed.data()[i * bits / 8]) >> (i * bits % 8)) & ((1 << bits) - 1);
    array.bytes().data()[i] = static_cast<std::byte>((code ^ sign) - sign);
  }
  return array;
}

std::size_t external_number(const TensorProto& tensor, std::string_view key, std::size_t fallback) {
  const auto found = tensor.external.find(key);
  if (found == tensor.external.end()) return fallback;
  const std::string_view text = found->second;
  std::size_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail(ErrorCode::invalid_file, "the {} '{}' is not a number of bytes", key, text);
  }
  return number;
}

}  // namespace

TensorProto parse_tensor(std::string_view message) {
  TensorProto tensor;
  std::string_view raw;  // the last of several counts
  std::set<std::string_view> filled;
  const auto add_chunk = [&](std::string_view name, std::string_view bytes) {
    if (!bytes.empty()) filled.insert(name);
    tensor.chunks.push_back(bytes);
  };
  const auto add_integers = [&](std::string_view name, Fields& field) {
    const std::size_t before = tensor.integers.size();
    field.append_integers(tensor.integers);
    if (tensor.integers.size() > before) filled.insert(name);
  };
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: field.append_integers(tensor.extents); break;
      case 2: tensor.element_type = field.integer(); break;
      case 4: add_chunk("float_data", field.fixed(sizeof(float))); break;
      case 5: add_integers("int32_data", field); break;
      case 7: add_integers("int64_data", field); break;
      case 8: tensor.name = field.bytes(); break;
      case 9: raw = field.bytes(); break;
      case 10: add_chunk("double_data", field.fixed(sizeof(double))); break;
      case 11: add_integers("uint64_data", field); break;
      case 13: {
        const std::string_view entry = field.bytes();
        tensor.external[find_bytes(entry, 1).value_or("")] = find_bytes(entry, 2).value_or("");
        break;
      }
      case 14: tensor.is_external = field.integer() == 1; break;
      default: field.skip();
    }
  }
  if (!raw.empty()) add_chunk("raw_data", raw);
  check_fields(tensor, filled);
  return tensor;
}

ElementType to_element_type(int64_t number) {
  for (const auto& [known, dtype] : element_types) {
    if (known == number) return {dtype};
  }
  if (!is_narrow(number)) {
    fail(ErrorCode::unsupported, "ONNX element type {} is not supported: expected bool or a number",
         number);
  }
  const auto narrow = static_cast<Narrow>(number);
  return {narrow == Narrow::int4 || narrow == Narrow::int2 ? DType::i8 : DType::u8, narrow};
}

DType to_dtype(int64_t number) {
  const ElementType type = to_element_type(number);
  if (type.narrow != Narrow::none)
    fail(ErrorCode::unsupported, "ONNX element type {} is not supported here", number);
  return type.dtype;
}

Array read_tensor_proto(const std::filesystem::path& path, bool mmap) {
  Files files(path, FileKind::tensor_proto, mmap);
  const Bytes file = files.main();
  return with_context(fmt::format("'{}'", path.string()),
                      [&] { return TensorLoader(file, files).load(parse_tensor(file.text())); });
}

Array TensorLoader::load(const TensorProto& tensor) {
  const ElementType type = to_element_type(tensor.element_type);
  const Bytes bytes = tensor.is_external ? external(tensor, type) : embedded(tensor, type.dtype);
  return bits_of(type.narrow) < 8 ? unpacked(bytes, type, tensor.extents)
                                  : Array(type.dtype, tensor.extents, bytes);
}

Bytes TensorLoader::embedded(const TensorProto& tensor, DType dtype) const {
  if (!tensor.integers.empty()) {
    // The low bytes are the element: half floats are stored as their bits.
    const std::size_t width = byte_width(dtype);
    const Bytes bytes = Bytes::allocate(tensor.integers.size() * width);
    for (std::size_t i = 0; i < tensor.integers.size(); ++i) {
      std::memcpy(bytes.data() + (i * width), &tensor.integers[i], width);
    }
    return bytes;
  }
  if (tensor.chunks.size() == 1) {
    return file_.slice(tensor.chunks[0].data() - file_.text().data(), tensor.chunks[0].size());
  }
  std::string joined;
  for (const std::string_view chunk : tensor.chunks) joined += chunk;
  return Bytes::copy_of(joined);
}

Bytes TensorLoader::external(const TensorProto& tensor, ElementType type) {
  const auto entry = tensor.external.find("location");
  if (entry == tensor.external.end()) fail(ErrorCode::invalid_file, "its data has no location");
  const std::string_view location = entry->second;
  if (!external_files_.contains(location)) {
    external_files_.emplace(location, files_.external(location));
  }
  return with_context(fmt::format("external data '{}'", location), [&] {
    const std::size_t needed = ceil_divide(TensorType{type.dtype, to_shape(tensor.extents)}.bytes(),
                                           8 / bits_of(type.narrow))
                                   .value();
    return external_files_.at(location).slice(external_number(tensor, "offset", 0),
                                              external_number(tensor, "length", needed));
  });
}

}  // namespace turnout::onnx
