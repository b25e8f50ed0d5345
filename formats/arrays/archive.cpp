#include "formats/arrays/archive.h"

#include "base/error.h"
#include "base/files.h"
#include "formats/arrays/gguf.h"
#include "formats/arrays/npy.h"
#include "formats/arrays/safetensors.h"
#include "formats/arrays/shards.h"
#include "formats/arrays/tensor_proto.h"

namespace turnout {

Array read_array(const std::filesystem::path& path, bool mmap) {
  return has_extension(path, ".pb") ? onnx::read_tensor_proto(path, mmap) : read_npy(path, mmap);
}

Metadata read_metadata(const std::filesystem::path& path) {
  if (has_extension(path, ".gguf")) return read_gguf_metadata(path);
  if (has_extension(path, ".index.json")) return read_shards_metadata(path);
  if (!has_extension(path, ".safetensors")) {
    read_npz(path);  // for its errors
    return {};
  }
  const SafetensorsMetadata texts = read_safetensors_metadata(path);
  return {texts.begin(), texts.end()};
}

NamedArrays read_archive(const std::filesystem::path& path, bool mmap) {
  if (has_extension(path, ".gguf")) return read_gguf(path, mmap);
  if (has_extension(path, ".index.json")) return read_shards(path, mmap);
  return has_extension(path, ".safetensors") ? read_safetensors(path, mmap) : read_npz(path);
}

void write_archive(const std::filesystem::path& path, const NamedArrays& arrays) {
  for (const auto& [extension, format] : {std::pair(".gguf", "GGUF"),
                                          {".index.json", "an index of shards"},
                                          {".pb", "a TensorProto"}}) {
    if (has_extension(path, extension))
      fail(ErrorCode::unsupported, "{}: {} is only read; write .safetensors or .npz", path.string(),
           format);
  }
  if (has_extension(path, ".safetensors")) {
    write_safetensors(path, arrays);
  } else if (!has_extension(path, ".npy")) {
    write_npz(path, arrays);
  } else if (arrays.size() == 1) {
    write_npy(path, arrays.begin()->second);
  } else {
    fail(ErrorCode::invalid_argument,
         "{}: an npy file holds one array, not {}; write .npz or .safetensors", path.string(),
         arrays.size());
  }
}

}  // namespace turnout
