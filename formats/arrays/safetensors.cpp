#include "formats/arrays/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/files.h"
#include "base/shape.h"
#include "base/writing.h"
#include "formats/arrays/quoting.h"

namespace turnout {
namespace {

using Json = nlohmann::json;
using LengthField = std::array<char, sizeof(uint64_t)>;
static_assert(std::endian::native == std::endian::little);

constexpr std::string_view metadata_key = "__metadata__";
constexpr std::size_t header_limit = 100'000'000;  // as in the reference implementation
constexpr std::size_t header_alignment = 8;
constexpr std::size_t depth_limit = 3;  // the header, a tensor, its shape

struct TypeName {
  DType dtype;
  std::string_view name;
};

/// In the order in which the reference implementation stores tensors. Wider types come first, which
/// aligns every element without gaps.
constexpr auto type_names = std::to_array<TypeName>({
    {DType::u64, "U64"},
    {DType::i64, "I64"},
    {DType::f64, "F64"},
    {DType::complex64, "C64"},
    {DType::f32, "F32"},
    {DType::u32, "U32"},
    {DType::i32, "I32"},
    {DType::bf16, "BF16"},
    {DType::f16, "F16"},
    {DType::u16, "U16"},
    {DType::i16, "I16"},
    {DType::f8e4m3, "F8_E4M3"},
    {DType::f8e5m2, "F8_E5M2"},
    {DType::i8, "I8"},
    {DType::u8, "U8"},
    {DType::boolean, "BOOL"},
});

std::string describe(const std::string& key) {
  return key == metadata_key ? key : "tensor " + in_quotes(key);
}

/// Refuses what a parsed document hides or pays dearly for: repeated keys and deep nesting. It is a
/// pass of its own because the parser's callback takes time quadratic in the number of tensors.
class StructureCheck final : public Json::json_sax_t {
 public:
  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(int64_t) override { return true; }
  bool number_unsigned(uint64_t) override { return true; }
  bool number_float(double, const std::string&) override { return true; }
  bool string(std::string&) override { return true; }
  bool binary(Json::binary_t&) override { return true; }
  bool start_object(std::size_t) override { return enter(); }
  bool start_array(std::size_t) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(std::string& name) override {
    if (keys_.size() == 1) entry_ = describe(name);
    if (!keys_.back().insert(name).second) refuse(in_quotes(name) + " appears twice");
    return true;
  }

  bool parse_error(std::size_t position, const std::string&, const Json::exception&) override {
    refuse(fmt::format("the header is not valid JSON at its byte {}", position));
  }

 private:
  bool enter() {
    if (keys_.size() == depth_limit) refuse("the header is nested too deeply");
    keys_.emplace_back();
    return true;
  }

  bool leave() {
    keys_.pop_back();
    if (keys_.size() <= 1) entry_.clear();
    return true;
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    fail(ErrorCode::invalid_file, "{}{}{}", entry_, entry_.empty() ? "" : ": ", cause);
  }

  std::vector<std::set<std::string>> keys_;  // of each open object or array
  std::string entry_;
};

Json parse_header(std::string_view text) {
  // The parser takes a zero byte for the end, and would skip whatever follows.
  if (text.find('\0') != std::string_view::npos) {
    fail(ErrorCode::invalid_file, "the header is not valid JSON: it holds a zero byte");
  }
  StructureCheck check;
  Json::sax_parse(text, &check);
  Json header = Json::parse(text);
  if (!header.is_object()) fail(ErrorCode::invalid_file, "the header is not a JSON object");
  return header;
}

SafetensorsMetadata decode_metadata(const Json& entry) {
  if (entry.is_null()) return {};
  if (!entry.is_object()) fail(ErrorCode::invalid_file, "expected an object of strings");
  SafetensorsMetadata metadata;
  for (const auto& [key, value] : entry.items()) {
    if (!value.is_string()) fail(ErrorCode::invalid_file, "{} is not a string", in_quotes(key));
    metadata.emplace(key, value.get<std::string>());
  }
  return metadata;
}

DType decode_dtype(const Json& entry) {
  const auto field = entry.find("dtype");
  if (field == entry.end() || !field->is_string()) {
    fail(ErrorCode::invalid_file, "expected a string as 'dtype'");
  }
  const auto& name = field->get_ref<const std::string&>();
  const auto* type = std::ranges::find(type_names, name, &TypeName::name);
  if (type == type_names.end()) {
    fail(ErrorCode::unsupported, "type {} is not supported", in_quotes(name));
  }
  return type->dtype;
}

std::vector<int64_t> decode_sizes(const Json& entry, const char* key) {
  const auto field = entry.find(key);
  if (field == entry.end() || !field->is_array()) {
    fail(ErrorCode::invalid_file, "expected a list as '{}'", key);
  }
  std::vector<int64_t> sizes;
  for (const Json& size : *field) {
    if (!size.is_number_unsigned() || !std::in_range<int64_t>(size.get<uint64_t>())) {
      fail(ErrorCode::invalid_file, "'{}' holds {}: expected integers from 0 to 2^63 - 1", key,
           size.is_number() ? size.dump() : fmt::format("a JSON {}", size.type_name()));
    }
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

Array decode_tensor(const Json& entry, const Bytes& data) {
  if (!entry.is_object()) fail(ErrorCode::invalid_file, "expected an object");
  const DType dtype = decode_dtype(entry);
  const Extents extents = decode_sizes(entry, "shape");
  const std::vector<int64_t> offsets = decode_sizes(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    fail(ErrorCode::invalid_file, "expected a start and then an end as 'data_offsets'");
  }
  return {dtype, extents, data.slice(offsets[0], offsets[1] - offsets[0])};
}

/// The format gives each byte of the data to exactly one tensor.
void check_coverage(const NamedArrays& arrays, const Bytes& data) {
  std::vector<std::tuple<std::size_t, std::size_t, std::string>> ranges;
  for (const auto& [name, array] : arrays) {
    ranges.emplace_back(array.bytes().data() - data.data(), array.bytes().size(), name);
  }
  std::ranges::sort(ranges);
  std::size_t covered = 0;
  std::string previous;
  for (const auto& [start, size, name] : ranges) {
    if (start < covered) {
      fail(ErrorCode::invalid_file, "{}: it overlaps {}", describe(name), describe(previous));
    }
    if (start > covered) {
      fail(ErrorCode::invalid_file, "{}: the {} bytes before it belong to no tensor",
           describe(name), start - covered);
    }
    covered += size;
    previous = name;
  }
  if (covered != data.size()) {
    fail(ErrorCode::invalid_file, "the last {} bytes belong to no tensor", data.size() - covered);
  }
}

/// Where the header ends.
std::size_t data_offset(const Bytes& file) {
  LengthField field{};
  if (file.text().copy(field.data(), field.size()) != field.size()) {
    fail(ErrorCode::invalid_file, "not a safetensors file: it has only {} bytes", file.size());
  }
  const auto length = std::bit_cast<uint64_t>(field);
  if (length > header_limit) {
    fail(ErrorCode::invalid_file,
         "not a safetensors file: a header of {} bytes is over the limit of {}", length,
         header_limit);
  }
  return field.size() + length;
}

Json header_of(const Bytes& file) {
  return parse_header(
      file.slice(sizeof(LengthField), data_offset(file) - sizeof(LengthField)).text());
}

NamedArrays decode(const Bytes& file) {
  const Json header = header_of(file);
  const Bytes data = file.slice(data_offset(file), file.size() - data_offset(file));
  NamedArrays arrays;
  for (const auto& entry : header.items()) {
    with_context(describe(entry.key()), [&] {
      if (entry.key() == metadata_key) {
        decode_metadata(entry.value());  // only to refuse a malformed one
      } else {
        arrays.emplace(entry.key(), decode_tensor(entry.value(), data));
      }
    });
  }
  check_coverage(arrays, data);
  return arrays;
}

std::string to_text(const Json& value) {
  try {
    return value.dump();
  } catch (const Json::type_error&) {
    fail(ErrorCode::invalid_argument, "the name must be valid UTF-8");
  }
}

struct StoredTensor {
  const TypeName* type;
  std::string_view name;
  std::string key;  // the name as JSON
  const Array* array;
};

std::vector<StoredTensor> in_storage_order(const NamedArrays& arrays) {
  std::vector<StoredTensor> tensors;
  for (const auto& [name, array] : arrays) {
    with_context("tensor " + in_quotes(name), [&] {
      if (name == metadata_key) fail(ErrorCode::invalid_argument, "the name is reserved");
      const auto* type = std::ranges::find(type_names, array.dtype(), &TypeName::dtype);
      if (type == type_names.end()) {
        fail(ErrorCode::unsupported, "safetensors has no type for {}", array.dtype());
      }
      tensors.push_back({type, name, to_text(name), &array});
    });
  }
  std::ranges::sort(tensors, {},
                    [](const StoredTensor& tensor) { return std::pair(tensor.type, tensor.name); });
  return tensors;
}

std::string encode_header(const std::vector<StoredTensor>& tensors) {
  std::vector<std::string> entries;
  std::size_t start = 0;
  for (const auto& [type, name, key, array] : tensors) {
    const std::size_t end = start + array->bytes().size();
    entries.push_back(fmt::format(R"({}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", key,
                                  type->name, fmt::join(array->extents(), ","), start, end));
    start = end;
  }
  std::string header = fmt::format("{{{}}}", fmt::join(entries, ","));
  while (header.size() % header_alignment != 0) header += ' ';
  if (header.size() > header_limit) {
    fail(ErrorCode::unsupported, "a header of {} bytes is over the limit of {}", header.size(),
         header_limit);
  }
  return header;
}

}  // namespace

NamedArrays read_safetensors(const std::filesystem::path& path, bool mmap) {
  const Bytes file = read_file(path, FileKind::safetensors, mmap);
  return with_context(in_quotes(path), [&] { return decode(file); });
}

SafetensorsMetadata read_safetensors_metadata(const std::filesystem::path& path) {
  const Bytes field = read_start(path, FileKind::safetensors, sizeof(LengthField));
  const Bytes start = read_start(path, FileKind::safetensors,
                                 with_context(in_quotes(path), [&] { return data_offset(field); }));
  return with_context(in_quotes(path), [&] {
    const Json entry = header_of(start).value(metadata_key, Json());
    return with_context(metadata_key, [&] { return decode_metadata(entry); });
  });
}

void write_safetensors(const std::filesystem::path& path, const NamedArrays& arrays) {
  const auto tensors = with_context(in_quotes(path), [&] { return in_storage_order(arrays); });
  const auto header = with_context(in_quotes(path), [&] { return encode_header(tensors); });
  const auto length = std::bit_cast<LengthField>(uint64_t{header.size()});
  std::vector<std::string_view> parts{{length.data(), length.size()}, header};
  for (const StoredTensor& tensor : tensors) parts.push_back(tensor.array->bytes().text());
  write_file(path, parts);
}

}  // namespace turnout
