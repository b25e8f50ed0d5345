#pragma once

#include "formats/onnx/call.h"

namespace turnout::onnx {

/// The operands of a Loop.
struct Loop {
  std::optional<Value> limit, condition;  // scalars
  Items state;
  Closure body;
};

/// The last state, then the stacked outputs, through a loop of the IR. Throws where the state
/// changes in a way that such a loop cannot hold.
Items add_loop(GraphBuilder& builder, const Loop& loop);

}  // namespace turnout::onnx
