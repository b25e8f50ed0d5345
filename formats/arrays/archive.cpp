#include "formats/arrays/archive.h"

#include <algorithm>
#include <cctype>
#include <string>

#include "formats/arrays/npy.h"
#include "formats/arrays/safetensors.h"
#include "formats/arrays/tensor_proto.h"

namespace turnout {
namespace {

bool names_safetensors(std::string name) {
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  return name.ends_with(".safetensors");
}

}  // namespace

Array read_array(const std::filesystem::path& path) {
  return path.extension() == ".pb" ? onnx::read_tensor_proto(path) : read_npy(path);
}

NamedArrays read_archive(const std::filesystem::path& path) {
  return names_safetensors(path) ? read_safetensors(path).arrays : read_npz(path);
}

void write_archive(const std::filesystem::path& path, const NamedArrays& arrays) {
  if (names_safetensors(path)) {
    write_safetensors(path, arrays);
  } else {
    write_npz(path, arrays);
  }
}

}  // namespace turnout
