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

/// Runs only the branch that the one element of `predicate` chooses. Both give the same types.
Tensors cond(const Tensor& predicate, const Function& if_true, const Function& if_false,
             const Tensors& operands = {});

/// Replaces `state` by what `body` gives, for as long as `condition` gives true.
Tensors while_loop(const Function& condition, const Function& body, const Tensors& state);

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
