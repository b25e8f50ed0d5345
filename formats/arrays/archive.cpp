#include "formats/arrays/archive.h"

#include <algorithm>
#include <cctype>
#include <string>

#include "base/error.h"
#include "formats/arrays/gguf.h"
#include "formats/arrays/npy.h"
#include "formats/arrays/safetensors.h"
#include "formats/arrays/tensor_proto.h"

namespace turnout {
namespace {

bool ends_in(std::string name, std::string_view extension) {
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  return name.ends_with(extension);
}

}  // namespace

Array read_array(const std::filesystem::path& path) {
  return path.extension() == ".pb" ? onnx::read_tensor_proto(path) : read_npy(path);
}

Metadata read_metadata(const std::filesystem::path& path) {
  if (ends_in(path, ".gguf")) return read_gguf_metadata(path);
  if (!ends_in(path, ".safetensors")) {
    read_npz(path);  // for its errors
    return {};
  }
  const SafetensorsMetadata texts = read_safetensors(path).metadata;
  return {texts.begin(), texts.end()};
}

NamedArrays read_archive(const std::filesystem::path& path) {
  if (ends_in(path, ".gguf")) return read_gguf(path);
  return ends_in(path, ".safetensors") ? read_safetensors(path).arrays : read_npz(path);
}

void write_archive(const std::filesystem::path& path, const NamedArrays& arrays) {
  if (ends_in(path, ".gguf"))
    fail(ErrorCode::unsupported, "{}: GGUF is only read; write .safetensors or .npz",
         path.string());
  if (ends_in(path, ".safetensors")) {
    write_safetensors(path, arrays);
  } else {
    write_npz(path, arrays);
  }
}

}  // namespace turnout
