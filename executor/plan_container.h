// The outer layer of a plan file: a header, and blocks of bytes with their checksums.
// docs/reference/formats.md has the format.
#pragma once

#include <filesystem>
#include <vector>

#include "base/bytes.h"

namespace turnout {

/// The one that is written. All from 1 on are read.
constexpr uint64_t plan_format_version = 2;

struct Container {
  std::vector<Bytes> blocks;
  uint64_t version = plan_format_version;
};

void write_container(const std::filesystem::path& path, const Container& container);

/// Checks every byte of `file`. The blocks are slices of it.
Container read_container(const Bytes& file);

}  // namespace turnout
