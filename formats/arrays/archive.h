// Files of named arrays. A name that ends in `.safetensors`, `.index.json` or `.gguf`, in any case,
// selects that format, and every other name selects npz.
#pragma once

#include <filesystem>

#include "base/array.h"
#include "base/metadata.h"

namespace turnout {

NamedArrays read_archive(const std::filesystem::path& path, bool mmap = false);
/// Empty for npz.
Metadata read_metadata(const std::filesystem::path& path);

/// A name that ends in `.npy` takes one array. GGUF, shards and TensorProtos are only read.
void write_archive(const std::filesystem::path& path, const NamedArrays& arrays);

/// One array: a TensorProto if the name ends in `.pb`, and otherwise npy.
Array read_array(const std::filesystem::path& path, bool mmap = false);

}  // namespace turnout
