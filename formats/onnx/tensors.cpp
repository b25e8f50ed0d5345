#include "formats/onnx/tensors.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "base/error.h"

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
    {16, DType::bf16},
});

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

DType to_dtype(int64_t element_type) {
  for (const auto& [number, dtype] : element_types) {
    if (number == element_type) return dtype;
  }
  fail(ErrorCode::unsupported,
       "ONNX element type {} is not supported: expected bool, an integer of 8 to 64 bits or a "
       "float of 16 to 64 bits",
       element_type);
}

Array TensorLoader::load(const TensorProto& tensor) {
  const DType dtype = to_dtype(tensor.element_type);
  return {dtype, tensor.extents,
          tensor.is_external ? external(tensor, dtype) : embedded(tensor, dtype)};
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

Bytes TensorLoader::external(const TensorProto& tensor, DType dtype) {
  const auto entry = tensor.external.find("location");
  if (entry == tensor.external.end()) fail(ErrorCode::invalid_file, "its data has no location");
  const std::string_view location = entry->second;
  // The path is judged as it is written, since model caches keep their files behind symbolic links.
  const std::filesystem::path path(location);
  if (path.is_absolute() || location.find('\0') != std::string_view::npos ||
      std::ranges::any_of(path, [](const auto& part) { return part == ".."; })) {
    fail(ErrorCode::invalid_file, "external data '{}' lies outside the model's folder",
         location.substr(0, location.find('\0')));
  }
  if (!external_files_.contains(location)) {
    external_files_.emplace(location, Bytes::map_file(folder_ / path));
  }
  return with_context(fmt::format("external data '{}'", location), [&] {
    const std::size_t needed = TensorType{dtype, to_shape(tensor.extents)}.bytes().value();
    return external_files_.at(location).slice(external_number(tensor, "offset", 0),
                                              external_number(tensor, "length", needed));
  });
}

}  // namespace turnout::onnx
