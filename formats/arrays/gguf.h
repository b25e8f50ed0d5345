// GGUF, versions 2 and 3, little-endian. Any part of a split model stands for the whole.
#pragma once

#include <filesystem>

#include "base/array.h"
#include "base/metadata.h"

namespace turnout {

/// The shapes are row-major, which is the reverse of the order in the file.
NamedArrays read_gguf(const std::filesystem::path& path, bool mmap = false);

/// It reads no tensor, so their types may be unknown.
Metadata read_gguf_metadata(const std::filesystem::path& path);

}  // namespace turnout
