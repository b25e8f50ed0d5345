#pragma once

#include <cstdint>
#include <span>

#include "backends/library_arguments.h"

namespace turnout::cpu {

/// Runs a MatrixCall through OpenBLAS, on at most `threads` threads. Throws if that is not
/// installed.
void call_lapack(const LibraryArguments& arguments, std::span<const int64_t> buffers, int threads);

}  // namespace turnout::cpu
