#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "base/array.h"

namespace turnout {

using SafetensorsMetadata = std::map<std::string, std::string>;

NamedArrays read_safetensors(const std::filesystem::path& path, bool mmap = false);
/// The header's `__metadata__`. It reads only the header.
SafetensorsMetadata read_safetensors_metadata(const std::filesystem::path& path);

/// The same arguments give the same bytes. On failure, an older file at `path` stays whole. Arrays
/// that were read from `path` stay valid, and may be among `arrays`.
void write_safetensors(const std::filesystem::path& path, const NamedArrays& arrays);

}  // namespace turnout
