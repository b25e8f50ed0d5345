#include "turnout/transforms.h"

#include <numeric>

#include "ir/control.h"
#include "ir/rewrite.h"
#include "lazy/function.h"
#include "lazy/questions.h"
#include "lazy/state.h"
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

/// `changes` are the tangents or cotangents that the transformed graph takes after its inputs.
Differentiated differentiate(std::string_view name,
                             Graph (*transform)(const Graph&, const std::vector<int>&),
                             const Function& function, const Tensors& arguments,
                             const Tensors& changes) {
  const Traced traced = lazy::trace(function, arguments);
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
  const Traced traced = lazy::trace(function, arguments, {.first_row = 0});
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
  Integers rows = x.shape();
  rows.insert(rows.begin(), x.size());
  const Tensor basis = reshape(eye(x.size(), x.size(), 0, x.dtype()), rows);
  Integers twice = x.shape();
  twice.insert(twice.end(), x.shape().begin(), x.shape().end());
  // The keys are drawn out here, or each row would have random numbers of its own.
  const Traced traced = lazy::trace(function, {x});
  const Function drawn = [&, hidden = traced.hidden_operands()](const Tensors& arguments) {
    return lazy::record(traced.recipe, lazy::joined(arguments, hidden), traced.integers,
                        &traced.provenance);
  };
  return reshape(vmap([&](const Tensors& vector) { return hvp(drawn, {x}, vector); }, {basis})[0],
                 twice);
}

}  // namespace turnout
