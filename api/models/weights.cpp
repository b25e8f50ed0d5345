#include "formats/arrays/archive.h"
#include "turnout/model.h"
#include "turnout/operations.h"

namespace turnout {

NamedTensors load_weights(const std::filesystem::path& path, bool mmap) {
  NamedTensors weights;
  for (const auto& [name, array] : read_archive(path, mmap)) weights.emplace(name, array);
  return weights;
}

Metadata load_metadata(const std::filesystem::path& path) { return read_metadata(path); }

void save_weights(const std::filesystem::path& path, const NamedTensors& weights) {
  Tensors all;
  for (const auto& entry : weights) all.push_back(entry.second);
  eval(all);  // together, so that pending tensors share kernels
  NamedArrays arrays;
  for (const auto& [name, tensor] : weights) arrays.emplace(name, tensor.array());
  write_archive(path, arrays);
}

}  // namespace turnout
