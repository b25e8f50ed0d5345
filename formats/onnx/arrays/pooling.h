#pragma once

#include "formats/onnx/term.h"

namespace turnout::onnx {

/// With the attributes of AveragePool. The channels are on the second axis.
Term window_means(const Term& x, Call& call);

}  // namespace turnout::onnx
