// Each transform calls its function on placeholders, whose values cannot be read. The function may
// use other tensors too, and other transforms.
#pragma once

#include <functional>

#include "turnout/tensor.h"

namespace turnout {

using Function = std::function<Tensors(const Tensors&)>;

/// Calls `function` once for each set of argument shapes and types, and from then on records the
/// whole call as one operation. Whatever else the function reads is fixed by that call.
Function jit(Function function);

struct Differentiated {
  Tensors outputs;
  Tensors derivatives;
};

/// The gradients of the first output, which is one float, by each argument.
Differentiated value_and_grad(const Function& function, const Tensors& arguments);
/// The tangent of each float output.
Differentiated jvp(const Function& function, const Tensors& arguments, const Tensors& tangents);
/// Given a cotangent for each float output, that of each argument.
Differentiated vjp(const Function& function, const Tensors& arguments, const Tensors& cotangents);
/// Maps `function` over the first axis of every argument.
Tensors vmap(const Function& function, const Tensors& arguments);

Function grad(Function function);
/// The product of the Hessian of a scalar function with `vectors`.
Tensors hvp(const Function& function, const Tensors& arguments, const Tensors& vectors);
/// Of the shape of `x`, twice over.
Tensor hessian(const Function& function, const Tensor& x);

}  // namespace turnout
