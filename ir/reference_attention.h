#pragma once

#include <functional>

#include "ir/attention.h"
#include "ir/reference_scalar.h"

namespace turnout::reference {

using ReadOperand = std::function<Cell(Attention::Operand, const Extents& index)>;

/// The elements of the result, in row-major order, at fixed sizes. `has_mask` tells that the bias
/// is boolean.
std::vector<double> attend(const Attention& attention, bool has_mask, const ReadOperand& read);

}  // namespace turnout::reference
