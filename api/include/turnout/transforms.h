// Each transform calls its function on placeholders, whose values cannot be read. The function may
// use other tensors too, and other transforms.
#pragma once

#include <functional>
#include <map>

#include "turnout/options.h"
#include "turnout/tensor.h"

namespace turnout {

using Function = std::function<Tensors(const Tensors&)>;

struct JitOptions {
  /// The positions of arguments whose memory the results may take over. They cannot be used again.
  std::vector<int> donate;
  /// By position, the axes whose sizes will vary. The function gets them as open sizes, and is
  /// called again only for sizes that answer one of its questions otherwise, and for 0 and 1.
  std::map<int, Extents> symbolic;
  /// Short for setting `compute` in `options`.
  std::optional<DType> compute;
  /// The function is traced as if in an OptionsScope with these.
  OptionChanges options;
};

/// Calls `function` once for each set of argument shapes and types, and from then on records the
/// whole call as one operation. Whatever else the function reads is fixed by that call. On a GPU
/// each call is queued at once.
Function jit(Function function, JitOptions options = {});

struct Differentiated {
  Tensors outputs;
  Tensors derivatives;
};

/// The value of a function that gives one float, and its gradients by the arguments.
Differentiated value_and_grad(const Function& function, const Tensors& arguments);
/// Forward mode: the outputs, and their tangents for given tangents of the arguments.
Differentiated jvp(const Function& function, const Tensors& arguments, const Tensors& tangents);
/// Reverse mode: the outputs, and the arguments' cotangents for given ones of the outputs.
Differentiated vjp(const Function& function, const Tensors& arguments, const Tensors& cotangents);
/// Maps `function` over an axis of its arguments, as one computation on the whole batch.
Tensors vmap(const Function& function, const Tensors& arguments);

/// The function that gives the gradients of `function`, whose value is one float.
Function grad(Function function);
/// The product of the Hessian of a scalar function with `vectors`.
Tensors hvp(const Function& function, const Tensors& arguments, const Tensors& vectors);
/// The second derivatives of a scalar function, in the shape of its argument twice over.
Tensor hessian(const Function& function, const Tensor& x);

/// The Jacobian in forward mode, which suits few arguments. For each float output there is a block
/// for each argument, with the output's axes first.
Differentiated jacfwd(const Function& function, const Tensors& arguments);
/// The Jacobian in reverse mode, which suits few outputs. Its blocks are those of `jacfwd`.
Differentiated jacrev(const Function& function, const Tensors& arguments);
/// The derivatives of each output by each argument, in reverse mode.
inline Differentiated jacobian(const Function& function, const Tensors& arguments) {
  return jacrev(function, arguments);
}

/// The same values, through which no derivative passes.
Tensor stop_gradient(const Tensor& x);

/// `function`, whose intermediate results a gradient computes again instead of keeping them. Its
/// random numbers are the same both times.
Function checkpoint(Function function);

// A rule has a tangent or cotangent for every tensor, and those of integers do not count. It is
// called only inside a transform that differentiates, and may call the function that it belongs to.
// The other mode uses its transpose, which needs it to be linear in those tangents or cotangents.

using TangentRule =
    std::function<Differentiated(const Tensors& arguments, const Tensors& tangents)>;

/// `function` with a derivative of your own: a rule that gives the outputs and their tangents.
Function custom_jvp(Function function, TangentRule rule);

struct Saved {
  Tensors outputs;
  Tensors residuals;
};
using ForwardRule = std::function<Saved(const Tensors& arguments)>;
using BackwardRule = std::function<Tensors(const Tensors& residuals, const Tensors& cotangents)>;

/// `function` with a gradient of your own. `forward` gives the outputs and some residuals. From
/// those and the cotangents of the outputs, `backward` gives the cotangents of the arguments.
Function custom_vjp(Function function, ForwardRule forward, BackwardRule backward);

/// Runs your own kernel, from a contract for the operation `custom.NAME`. The result has the shape
/// and type of `like`, by default the first operand. `custom_vjp` or `custom_jvp` adds a
/// derivative.
Tensor custom_op(const std::string& name, const Tensors& operands,
                 const std::optional<Tensor>& like = {});

/// Runs only the branch that the one element of `predicate` chooses. Both give the same types.
Tensors cond(const Tensor& predicate, const Function& if_true, const Function& if_false,
             const Tensors& operands = {});

/// Replaces `state` by what `body` gives, for as long as `condition` gives true, but at most
/// `max_steps` times. Reverse mode needs that bound, and keeps that many states.
Tensors while_loop(const Function& condition, const Function& body, const Tensors& state,
                   const std::optional<Integer>& max_steps = {});

struct Scanned {
  Tensors carry;
  Tensors outputs;
};

struct ScanOptions {
  std::optional<Integer> length;  // needed where there is no sequence
  bool reverse = false;
};

/// Calls `step` on the carry and one row of each sequence after another. Gives the last carry, and
/// the outputs of all steps stacked in the order of the rows.
Scanned scan(const std::function<Scanned(const Tensors& carry, const Tensors& rows)>& step,
             const Tensors& carry, const Tensors& sequences, const ScanOptions& options = {});

}  // namespace turnout
