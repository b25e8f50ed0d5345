// Questions about the pattern of a matrix, with SciPy's names.
#pragma once

#include "turnout/tensor.h"

namespace turnout::linalg {

struct SymmetryOptions {
  std::optional<double> atol, rtol;  // with neither, the test is exact
  bool skew = false;                 // whether the transpose is to equal the negative
};
/// Whether each matrix equals its transpose: exactly, unless there is a tolerance.
Tensor issymmetric(const Tensor& x, const SymmetryOptions& options = {});
/// Whether each matrix equals its conjugate transpose: exactly, unless there is a tolerance.
Tensor ishermitian(const Tensor& x, const SymmetryOptions& options = {});

struct Bandwidth {
  Tensor lower;
  Tensor upper;
};
/// How far the elements that are not 0 reach below and above the diagonal of each matrix.
Bandwidth bandwidth(const Tensor& x);

/// An order of the rows and columns that narrows the band. The host reads the pattern of `graph` at
/// the call, and joins it with its transpose unless `symmetric_mode` says that they are the same.
Tensor reverse_cuthill_mckee(const Tensor& graph, bool symmetric_mode = false);

}  // namespace turnout::linalg
