// A checkpoint in several safetensors files, which an index such as `model.safetensors.index.json`
// lists.
#pragma once

#include <filesystem>

#include "base/array.h"
#include "base/metadata.h"

namespace turnout {

NamedArrays read_shards(const std::filesystem::path& index, bool mmap);
/// The numbers, booleans and strings under the index's `metadata`. It reads no shard.
Metadata read_shards_metadata(const std::filesystem::path& index);

}  // namespace turnout
