#pragma once

#include "ir/graph.h"

namespace turnout::onnx {

/// Kernels are tuned for a typical value of each open size. The usual guess is far too small for
/// one that the model divides, such as a count of samples or pixels. This gives a better one for
/// each such size.
SymbolValues find_typical_sizes(const Graph& graph);

}  // namespace turnout::onnx
