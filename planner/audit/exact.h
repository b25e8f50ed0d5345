// The math functions in extended precision, since the reference interpreter is no better than a
// kernel in f64.
#pragma once

#include "ir/op.h"

namespace turnout::audit {

bool has_exact_function(Op op);

/// `y` is the second argument, where the function has one.
long double exact_function(Op op, long double x, long double y = 0);

/// The magnitude in whose last place the error of a function counts: that of the result `exact`,
/// unless docs/numerics.md states a larger one.
long double error_scale(Op op, long double x, long double exact);
/// How many such units count as one.
long double error_growth(Op op, long double x, long double exact);

}  // namespace turnout::audit
