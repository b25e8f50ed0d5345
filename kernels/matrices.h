#pragma once

#include "kernels/routine.h"

namespace turnout::kernels {

/// The factorization or triangular solve that is all of `body`, or null.
const Node* find_matrix_routine(const Graph& body);
/// A call of LAPACK on a CPU, or of cuSOLVER on CUDA.
Routine matrix_library(const Request& request);

}  // namespace turnout::kernels
