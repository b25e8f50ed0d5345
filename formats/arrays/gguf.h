// GGUF, versions 2 and 3, little-endian.
#pragma once

#include <filesystem>

#include "base/array.h"
#include "base/metadata.h"

namespace turnout {

/// The arrays point into the mapped file, so they are read-only. Their shapes are row-major, which
/// is the reverse of the order in the file.
NamedArrays read_gguf(const std::filesystem::path& path);

/// It reads no tensor, so their types may be unknown.
Metadata read_gguf_metadata(const std::filesystem::path& path);

}  // namespace turnout
