#pragma once

#include "planner/audit/cases.h"

namespace turnout::audit {

/// Factors are not unique, so the case multiplies them again and expects the matrix back.
Case matrix_case(Op op, DType dtype, int64_t rows, int64_t columns);

}  // namespace turnout::audit
