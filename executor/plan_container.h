// The outer layer of a plan file: a header, and blocks of bytes with their checksums.
// docs/formats.md has the format.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "base/bytes.h"

namespace turnout {

void write_container(const std::filesystem::path& path, std::span<const Bytes> blocks);

/// Checks every byte of `file`. The blocks are slices of it.
std::vector<Bytes> read_container(const Bytes& file);

}  // namespace turnout
