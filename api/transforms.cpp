#include "turnout/transforms.h"

#include <numeric>

#include "ir/control.h"
#include "ir/rewrite.h"
#include "lazy/function.h"
#include "lazy/questions.h"
#include "lazy/state.h"
#include "ops/arrays/axes.h"
#include "passes/transforms/transforms.h"
#include "turnout/operations.h"

namespace turnout {
namespace {

using lazy::Recipe;
using lazy::Traced;

std::vector<int> first_positions(std::size_t count) {
  std::vector<int> positions(count);
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
}

Tensors record_around(const Traced& traced, std::string_view name, const Tensors& arguments,
                      const Tensors& more, const std::function<Recipe::Build()>& make) {
  Extents key = traced.signature();
  key.push_back(std::ssize(arguments));
  return lazy::record(lazy::find_recipe(name, key, make, traced.recipe->weight),
                      lazy::joined(lazy::joined(arguments, traced.hidden_operands()), more),
                      traced.integers, &traced.provenance);
}

Traced trace_to_differentiate(std::string_view name, const Function& function,
                              const Tensors& arguments) {
  const lazy::Differentiating differentiating;
  return lazy::trace(function, arguments, {.transform = name});
}

/// `function` with its keys drawn, or each row of a Jacobian would have random numbers of its own.
Function drawn_once(std::string_view name, const Function& function, const Tensors& arguments) {
  const Traced traced = trace_to_differentiate(name, function, arguments);
  return [traced, hidden = traced.hidden_operands()](const Tensors& given) {
    return lazy::record(traced.recipe, lazy::joined(given, hidden), traced.integers,
                        &traced.provenance);
  };
}

/// The unit vectors in the shape of `x`, along a first axis.
Tensor basis_of(const Tensor& x) {
  return unflatten(eye(x.size(), x.size(), 0, x.dtype()), 1, x.shape());
}

/// `changes` are the tangents or cotangents that the transformed graph takes after its inputs.
Differentiated differentiate(std::string_view name,
                             Graph (*transform)(const Graph&, const std::vector<int>&),
                             const Function& function, const Tensors& arguments,
                             const Tensors& changes) {
  const Traced traced = trace_to_differentiate(name, function, arguments);
  const std::size_t count = arguments.size();
  const std::size_t own = count + traced.renewals.size() + traced.captured.size();
  const Tensors all = record_around(traced, name, arguments, changes, [&]() -> Recipe::Build {
    return [=, inner = traced.recipe](GraphBuilder& b, Values in, lazy::Sizes integers) {
      const Graph result = transform(
          *make_subgraph(types_of(b.graph(), std::span(in).first(own)), inner->with(integers)),
          first_positions(count));
      std::vector<TensorType> wanted = types_of(result, result.inputs());
      require(wanted.size() == in.size(), "expected {} tangents or cotangents, found {}",
              wanted.size() - own, in.size() - own);
      for (std::size_t i = own; i < in.size(); ++i)
        in[i] = conform(b, in[i], wanted[i], "a tangent or cotangent");
      return inline_graph(b.graph(), result, in);
    };
  });
  return {{all.begin(), all.begin() + traced.outputs}, {all.begin() + traced.outputs, all.end()}};
}

}  // namespace

Differentiated value_and_grad(const Function& function, const Tensors& arguments) {
  return differentiate("grad", grad, function, arguments, {});
}

Differentiated jvp(const Function& function, const Tensors& arguments, const Tensors& tangents) {
  return differentiate("jvp", jvp, function, arguments, tangents);
}

Differentiated vjp(const Function& function, const Tensors& arguments, const Tensors& cotangents) {
  return differentiate("vjp", vjp, function, arguments, cotangents);
}

Tensors vmap(const Function& function, const Tensors& arguments) {
  require(!arguments.empty(), "vmap: there is no argument to map over");
  for (const Tensor& x : arguments) {
    require(x.ndim() > 0 ? x.shape()[0] == arguments[0].shape()[0] : Truth(false),
            "vmap: the arguments need one first axis, found {} and {}", arguments[0].shape(),
            x.shape());
  }
  const Traced traced = lazy::trace(function, arguments, {.first_row = 0, .transform = "vmap"});
  return record_around(traced, "vmap", arguments, {}, [&]() -> Recipe::Build {
    return [count = arguments.size(), keys = traced.renewals.size(), inner = traced.recipe](
               GraphBuilder& b, Values in, lazy::Sizes integers) {
      const Size batch = b.shape(in[0])[0];
      for (Value& key : std::span(in).subspan(count, keys))
        key = lazy::derive_keys(b, key, b.iota(batch));
      std::vector<TensorType> types = types_of(b.graph(), in);
      for (std::size_t i = 0; i < count + keys; ++i) {
        types[i].shape[0] = batch;
        in[i] = conform(b, in[i], types[i], "an argument");
        types[i].shape.erase(types[i].shape.begin());
      }
      return inline_graph(
          b.graph(),
          vmap(*make_subgraph(types, inner->with(integers)), first_positions(count + keys), batch),
          in);
    };
  });
}

Function grad(Function function) {
  return [function = std::move(function)](const Tensors& arguments) {
    return value_and_grad(function, arguments).derivatives;
  };
}

Tensors hvp(const Function& function, const Tensors& arguments, const Tensors& vectors) {
  return jvp(grad(function), arguments, vectors).derivatives;
}

Tensor hessian(const Function& function, const Tensor& x) {
  return jacfwd(grad(function), {x}).derivatives[0];
}

Differentiated jacfwd(const Function& function, const Tensors& arguments) {
  const Function drawn = drawn_once("jacfwd", function, arguments);
  std::vector<Tensors> columns;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Function of_one = [&](const Tensors& x) {
      Tensors all = arguments;
      all[i] = x[0];
      return drawn(all);
    };
    columns.push_back(
        vmap([&](const Tensors& unit) { return jvp(of_one, {arguments[i]}, unit).derivatives; },
             {basis_of(arguments[i])}));
  }
  Differentiated found{drawn(arguments)};
  for (std::size_t output = 0; !columns.empty() && output < columns[0].size(); ++output) {
    for (std::size_t i = 0; i < arguments.size(); ++i)
      found.derivatives.push_back(
          unflatten(moveaxis(columns[i][output], 0, -1), -1, arguments[i].shape()));
  }
  return found;
}

Differentiated jacrev(const Function& function, const Tensors& arguments) {
  const Function drawn = drawn_once("jacrev", function, arguments);
  Differentiated found{drawn(arguments)};
  for (std::size_t output = 0; output < found.outputs.size(); ++output) {
    const Tensor& y = found.outputs[output];
    if (!is_inexact(y.dtype())) continue;
    require(!is_complex(y.dtype()),
            "jacrev: an output is complex; use jacfwd, or give its two parts");
    const Function to_one = [&](const Tensors& x) { return Tensors{drawn(x)[output]}; };
    for (const Tensor& rows :
         vmap([&](const Tensors& unit) { return vjp(to_one, arguments, unit).derivatives; },
              {basis_of(y)}))
      found.derivatives.push_back(unflatten(rows, 0, y.shape()));
  }
  return found;
}

}  // namespace turnout
