// What `precision.ulps` means, as docs/reference/numerics.md states it.
#pragma once

#include "planner/audit/cases.h"

namespace turnout::audit {

struct FloatFormat {
  int fraction_bits;
  int least_exponent;  // of a normal number
  double largest() const;
};

FloatFormat format_of(DType dtype);

/// The distance from `found` to `exact`, in units in the last place of `scale`. It is infinite if
/// only one of them is NaN or infinite.
double ulps_between(double found, long double exact, long double scale, DType dtype);

struct WorstError {
  double ulps = 0;
  std::string detail;  // the element and its values
};

/// Compares `result` with the reference. `inputs` are those of `c.graph()`.
WorstError worst_error(const Case& c, std::span<const Array> inputs, const Array& result);

/// The magnitude in whose last place the error of a math function counts: that of the result
/// `exact`, unless docs/reference/numerics.md states a larger one.
long double error_scale(Op op, long double x, long double exact);
/// How many such units count as one.
long double error_growth(Op op, long double x, long double exact);

}  // namespace turnout::audit
