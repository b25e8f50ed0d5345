#pragma once

#include "kernels/routine.h"

namespace turnout::kernels {

/// The collective that is all of `body`, or null.
const Node* find_collective(const Graph& body);
/// A call into MPI on a CPU, and into NCCL on CUDA.
Routine collective_library(const Request& request);

}  // namespace turnout::kernels
