#pragma once

#include <functional>

#include "formats/onnx/term.h"
#include "ir/control.h"

namespace turnout::onnx {

using Terms = std::vector<Term>;

/// Takes the state, a row of each sequence, and what is fixed. Gives the next state, then a row of
/// each further result.
using TakeStep = std::function<Terms(const Terms& state, const Terms& rows, const Terms& fixed)>;

/// `add_for`, but a single step needs no loop.
Terms run_steps(GraphBuilder& builder, const ForLoop& loop, const TakeStep& step);

}  // namespace turnout::onnx
