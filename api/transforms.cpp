#include "turnout/transforms.h"

#include <algorithm>
#include <mutex>
#include <numeric>

#include "api/lazy/trace.h"
#include "ir/rewrite.h"
#include "passes/transforms/transforms.h"
#include "turnout/operations.h"

namespace turnout {
namespace {

using lazy::Recipe;

/// A function as one recipe, on its arguments followed by the other tensors that it reads.
struct Traced {
  lazy::RecipePointer recipe;
  Tensors captured;
  int64_t outputs;

  Tensors operands(Tensors arguments, const Tensors& more = {}) const {
    arguments.insert(arguments.end(), captured.begin(), captured.end());
    arguments.insert(arguments.end(), more.begin(), more.end());
    return arguments;
  }
};

/// `hidden_axes` leading axes of each argument are not shown to the function.
Traced trace(const Function& function, const Tensors& arguments, int hidden_axes = 0) {
  static std::atomic<uint64_t> last_level;
  const uint64_t level = ++last_level;  // above those of the transforms around this one
  Tensors placeholders;
  for (const Tensor& argument : arguments) {
    auto state = std::make_shared<lazy::State>();
    state->type = lazy::type_of(argument.dtype(),
                                {argument.shape().begin() + hidden_axes, argument.shape().end()});
    state->pin = argument.state()->pin;
    state->level = level;
    placeholders.emplace_back(std::move(state));
  }
  const Tensors outputs = function(placeholders);
  const lazy::Collected found = lazy::collect(
      outputs, [&](const lazy::State& state) { return state.level != level || !state.call; },
      placeholders);
  const auto make = [&]() -> Recipe::Build {
    return [steps = found.trace](GraphBuilder& b, const Values& in) { return steps.build(b, in); };
  };
  return {lazy::find_recipe("function", found.trace.key(), make),
          {found.leaves.begin() + std::ssize(arguments), found.leaves.end()},
          std::ssize(outputs)};
}

std::vector<int> first_positions(std::size_t count) {
  std::vector<int> positions(count);
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
}

Graph graph_of(const Recipe& function, const std::vector<TensorType>& types) {
  Graph graph;
  GraphBuilder builder(graph);
  for (const TensorType& type : types) builder.input(std::to_string(graph.inputs().size()), type);
  for (const Value output : function.build(builder, Values(graph.inputs())))
    graph.add_output("", output);
  return graph;
}

std::vector<TensorType> types_of(const GraphBuilder& b, std::span<const Value> values) {
  std::vector<TensorType> types;
  for (const Value value : values) types.push_back(b.graph().type(value));
  return types;
}

/// `changes` are the tangents or cotangents that the transformed graph takes after its inputs.
Differentiated differentiate(std::string_view name,
                             Graph (*transform)(const Graph&, const std::vector<int>&),
                             const Function& function, const Tensors& arguments,
                             const Tensors& changes) {
  const Traced traced = trace(function, arguments);
  const std::size_t count = arguments.size();
  const std::size_t own = count + traced.captured.size();
  const auto make = [&]() -> Recipe::Build {
    return [=, inner = traced.recipe](GraphBuilder& b, const Values& in) {
      const Graph result = transform(graph_of(*inner, types_of(b, std::span(in).first(own))),
                                     first_positions(count));
      const std::vector<Port> ports = result.input_ports();
      if (ports.size() != in.size()) {
        fail(ErrorCode::invalid_argument, "expected {} tangents or cotangents, found {}",
             ports.size() - own, in.size() - own);
      }
      for (std::size_t i = own; i < in.size(); ++i) {
        if (b.graph().type(in[i]) == ports[i].type) continue;
        fail(ErrorCode::invalid_argument, "expected a tangent or cotangent of {}, found {}",
             to_string(ports[i].type), to_string(b.graph().type(in[i])));
      }
      return inline_graph(b.graph(), result, in);
    };
  };
  const Extents key = {static_cast<int64_t>(traced.recipe->id), std::ssize(arguments),
                       std::ssize(traced.captured)};
  const Tensors all =
      lazy::record(lazy::find_recipe(name, key, make), traced.operands(arguments, changes));
  return {{all.begin(), all.begin() + traced.outputs}, {all.begin() + traced.outputs, all.end()}};
}

}  // namespace

Function jit(Function function) {
  struct Known {
    std::mutex mutex;
    std::map<Extents, Traced> by_signature;
  };
  return [function = std::move(function),
          known = std::make_shared<Known>()](const Tensors& arguments) {
    Extents signature;
    for (const Tensor& x : arguments) {
      signature.insert(signature.end(), {static_cast<int64_t>(x.dtype()),
                                         reinterpret_cast<int64_t>(x.state()->pin), x.ndim()});
      signature.insert(signature.end(), x.shape().begin(), x.shape().end());
    }
    std::optional<Traced> traced;
    if (const std::scoped_lock lock(known->mutex); known->by_signature.contains(signature))
      traced = known->by_signature.at(signature);
    if (!traced) {
      traced = trace(function, arguments);
      // A placeholder of a transform around this call means nothing to the next one.
      if (std::ranges::all_of(traced->captured,
                              [](const Tensor& x) { return x.state()->level == 0; })) {
        constexpr std::size_t most_signatures = 256;
        std::map<Extents, Traced> dropped;
        const std::scoped_lock lock(known->mutex);
        if (known->by_signature.size() >= most_signatures) dropped.swap(known->by_signature);
        known->by_signature.emplace(signature, *traced);
      }
    }
    return lazy::record(traced->recipe, traced->operands(arguments));
  };
}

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
  if (arguments.empty())
    fail(ErrorCode::invalid_argument, "vmap: there is no argument to map over");
  for (const Tensor& x : arguments) {
    if (x.ndim() > 0 && x.shape()[0] == arguments[0].shape()[0]) continue;
    fail(ErrorCode::invalid_argument, "vmap: the arguments need one first axis, found {} and {}",
         to_string(to_shape(arguments[0].shape())), to_string(to_shape(x.shape())));
  }
  const Traced traced = trace(function, arguments, 1);
  const auto make = [&]() -> Recipe::Build {
    return [count = arguments.size(), inner = traced.recipe](GraphBuilder& b, const Values& given) {
      Values in = given;
      std::vector<TensorType> types = types_of(b, in);
      const Size batch = types[0].shape[0];
      for (std::size_t i = 0; i < count; ++i) {
        types[i].shape[0] = batch;  // equal in value already, but perhaps spelled otherwise
        in[i] = b.reshape(in[i], types[i].shape);
        types[i].shape.erase(types[i].shape.begin());
      }
      return inline_graph(b.graph(), vmap(graph_of(*inner, types), first_positions(count), batch),
                          in);
    };
  };
  const Extents key = {static_cast<int64_t>(traced.recipe->id), std::ssize(arguments)};
  return lazy::record(lazy::find_recipe("vmap", key, make), traced.operands(arguments));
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
  Extents rows = x.shape();
  rows.insert(rows.begin(), x.size());
  const Tensor basis = reshape(eye(x.size(), x.size(), 0, x.dtype()), rows);
  Extents twice = x.shape();
  twice.insert(twice.end(), x.shape().begin(), x.shape().end());
  return reshape(
      vmap([&](const Tensors& vector) { return hvp(function, {x}, vector); }, {basis})[0], twice);
}

}  // namespace turnout
