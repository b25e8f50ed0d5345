#pragma once

#include <filesystem>

#include "base/array.h"

namespace turnout {

/// Either byte order, and either C or Fortran order.
Array read_npy(const std::filesystem::path& path, bool mmap = false);
/// Stored or compressed. The names lose their `.npy`.
NamedArrays read_npz(const std::filesystem::path& path);

/// On failure, an older file at `path` stays whole.
void write_npy(const std::filesystem::path& path, const Array& array);
void write_npz(const std::filesystem::path& path, const NamedArrays& arrays);

}  // namespace turnout
