#pragma once

#include "tools/inspect/description.h"

namespace turnout::tools {

/// An ONNX model as its author wrote it, in the form of `describe_stage`. A branch, a loop or the
/// call of a function is one node.
Json describe_source(const ModelFlags& model);

}  // namespace turnout::tools
