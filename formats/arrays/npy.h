#pragma once

#include <filesystem>

#include "base/array.h"

namespace turnout {

/// Either byte order, and either C or Fortran order. The result may point into the mapped file.
Array read_npy(const std::filesystem::path& path);
/// Stored or compressed. The names lose their `.npy`.
NamedArrays read_npz(const std::filesystem::path& path);

/// On failure, an older file at `path` stays whole.
void write_npz(const std::filesystem::path& path, const NamedArrays& arrays);

}  // namespace turnout
