#include <map>
#include <mutex>

#include "ir/control.h"
#include "ir/rewrite.h"
#include "lazy/function.h"
#include "lazy/state.h"
#include "ops/elementwise/promotion.h"
#include "passes/transforms/compute.h"

namespace turnout {
namespace {

bool is_weak_float(const Tensor& x) { return is_weak(x) && x.dtype() == DType::f32; }

/// A float that has yet to take its type is also passed in f64, after all the arguments.
Tensors with_wide_floats(const Tensors& arguments) {
  Tensors all = arguments;
  for (const Tensor& x : arguments) {
    if (is_weak_float(x)) all.push_back(astype(x, DType::f64));
  }
  return all;
}

lazy::Traced trace_with_numbers(const Function& function, const Tensors& arguments) {
  return lazy::trace(
      [&](const Tensors& placeholders) {
        auto wide = placeholders.begin() + std::ssize(arguments);
        const Tensors own(placeholders.begin(), wide);
        for (std::size_t i = 0; i < own.size(); ++i) {
          own[i].state()->stands_for_number = is_weak(arguments[i]);
          if (is_weak_float(arguments[i])) own[i].state()->in_f64 = *wide++;
        }
        return function(own);
      },
      with_wide_floats(arguments));
}

lazy::RecipePointer computing_in(DType half, const lazy::RecipePointer& recipe) {
  const auto make = [&]() -> lazy::Recipe::Build {
    return [=](GraphBuilder& b, const Values& operands) {
      const Subgraph whole = make_subgraph(types_of(b.graph(), operands), recipe->build);
      return inline_graph(b.graph(), round_products(*whole, half), operands);
    };
  };
  return lazy::find_recipe("compute",
                           Extents{static_cast<int64_t>(recipe->id), static_cast<int64_t>(half)},
                           make, recipe->weight);
}

class Jitted {
 public:
  Jitted(Function function, JitOptions options)
      : function_(std::move(function)), options_(std::move(options)) {}

  Tensors call(const Tensors& arguments) {
    const lazy::Traced traced = trace_for(arguments);
    Tensors operands = lazy::joined(with_wide_floats(arguments), traced.hidden_operands());
    const auto is_real = [](const Tensor& x) { return x.state()->level == 0; };
    // Inside another transform the arguments have no buffers, and its own call decides.
    if ((options_.donate.empty() && options_.symbolic.empty()) ||
        !std::ranges::all_of(operands, is_real)) {
      return lazy::record(traced.recipe, std::move(operands));
    }
    Tensors marked;
    for (const int position : options_.donate) marked.push_back(argument(arguments, position));
    for (const auto& entry : options_.symbolic) marked.push_back(argument(arguments, entry.first));
    eval(marked);
    for (const auto& [position, axes] : options_.symbolic) {
      for (const int64_t axis : axes) {
        arguments[position].state()->symbolic_axes |=
            uint64_t{1} << with_context(
                "jit", [&] { return normalize_axis(axis, arguments[position].ndim()); });
      }
    }
    lazy::record(traced.recipe, operands);  // a call that is refused must take nothing
    for (const int position : options_.donate) {
      if (std::ranges::count(operands, operands[position].state(), &Tensor::state) == 1)
        operands[position] = lazy::take_over(operands[position]);
    }
    return lazy::record(traced.recipe, std::move(operands));
  }

 private:
  static const Tensor& argument(const Tensors& arguments, int position) {
    if (position < 0 || position >= std::ssize(arguments)) {
      fail(ErrorCode::invalid_argument, "jit: there is no argument {} among {}", position,
           arguments.size());
    }
    return arguments[position];
  }

  lazy::Traced trace_for(const Tensors& arguments) {
    Extents signature;
    for (const Tensor& x : arguments) {
      signature.insert(signature.end(),
                       {static_cast<int64_t>(x.dtype()), reinterpret_cast<int64_t>(x.state()->pin),
                        is_weak(x) ? -1 : x.ndim()});
      signature.insert(signature.end(), x.shape().begin(), x.shape().end());
    }
    if (const std::scoped_lock lock(mutex_); known_.contains(signature))
      return known_.at(signature);
    lazy::Traced traced = trace_with_numbers(function_, arguments);
    if (options_.compute) traced.recipe = computing_in(*options_.compute, traced.recipe);
    // A placeholder of a transform around this call means nothing to the next one.
    if (std::ranges::all_of(traced.captured,
                            [](const Tensor& x) { return x.state()->level == 0; })) {
      eval(traced.captured);  // or the first call would have a plan of its own
      constexpr std::size_t most_signatures = 256;
      std::map<Extents, lazy::Traced> dropped;
      const std::scoped_lock lock(mutex_);
      if (known_.size() >= most_signatures) dropped.swap(known_);
      known_.emplace(signature, traced);
    }
    return traced;
  }

  Function function_;
  JitOptions options_;
  std::mutex mutex_;
  std::map<Extents, lazy::Traced> known_;
};

}  // namespace

Function jit(Function function, JitOptions options) {
  if (options.compute) with_context("jit", [&] { check_compute_type(*options.compute); });
  return [jitted = std::make_shared<Jitted>(std::move(function), std::move(options))](
             const Tensors& arguments) { return jitted->call(arguments); };
}

}  // namespace turnout
