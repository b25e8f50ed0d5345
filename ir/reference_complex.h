#pragma once

#include "ir/reference_scalar.h"

namespace turnout::reference {

/// A scalar operation on complex64 or complex128 operands.
Cell on_complex(Op op, Cell a, Cell b);

}  // namespace turnout::reference
