// What a file holds, found without compiling it or opening a device.
#pragma once

#include "tools/inspect/description.h"

namespace turnout::tools {

/// Of a model, a plan or a file of arrays. docs/reference/command-line.md has the keys.
Json describe_file(const std::filesystem::path& path, bool mmap);

}  // namespace turnout::tools
