// Transforms turn one function into another. Each takes and gives a plain graph, so they compose:
// `jvp(grad(f))` is a Hessian-vector product, and `vmap` of that a Hessian. `wrt` lists the
// positions of float inputs. Complex values count as floats here: the gradient or cotangent of
// x + iy is that of x plus i times that of y.
#pragma once

#include "ir/graph.h"

namespace turnout {

/// Takes the inputs, then a tangent for each of `wrt`. Gives the outputs, then the tangent of each
/// float output.
Graph jvp(const Graph& function, const std::vector<int>& wrt);

/// Takes the inputs, then a cotangent for each float output. Gives the outputs, then the cotangent
/// of each of `wrt`.
Graph vjp(const Graph& function, const std::vector<int>& wrt);

/// Takes the inputs. Gives the outputs, then the gradients of the first, which is one float.
Graph grad(const Graph& function, const std::vector<int>& wrt);

/// The inputs at `mapped`, and all outputs, gain a first axis of size `batch`.
Graph vmap(const Graph& function, const std::vector<int>& mapped, const Size& batch);

}  // namespace turnout
