#pragma once

#include <cstdint>
#include <span>

namespace turnout::cpu {

/// Runs a MatrixCall through OpenBLAS, on at most `threads` threads. Throws if that is not
/// installed.
void call_lapack(std::span<const int64_t> arguments, int threads);

}  // namespace turnout::cpu
