#pragma once

#include "formats/onnx/call.h"

namespace turnout::onnx {

Size length_of(const GraphBuilder& builder, const Item& sequence);

/// `position` is a scalar, and may count from the end.
Value element_of(GraphBuilder& builder, Call& call, const Item& sequence, Value position);

}  // namespace turnout::onnx
