#include "api/jit.h"

#include "lazy/evaluation.h"
#include "lazy/pattern.h"
#include "lazy/questions.h"
#include "lazy/ranks.h"
#include "lazy/residence.h"
#include "lazy/settings.h"
#include "ops/arrays/axes.h"
#include "ops/elementwise/promotion.h"

namespace turnout {
namespace {

bool is_weak_float(const Tensor& x) { return is_weak(x) && is_float(x.dtype()); }

/// A float that has yet to take its type is also passed in f64, after all the arguments.
Tensors with_wide_floats(const Tensors& arguments) {
  Tensors all = arguments;
  for (const Tensor& x : arguments) {
    if (is_weak_float(x)) all.push_back(astype(x, DType::f64));
  }
  return all;
}

lazy::Traced trace_with_numbers(const Function& function, const Tensors& arguments,
                                lazy::Guards* guards) {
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
      with_wide_floats(arguments), {.guards = guards, .transform = "jit"});
}

const Tensor& argument(const Tensors& arguments, int position) {
  require(position >= 0 && position < std::ssize(arguments),
          "jit: there is no argument {} among {}", position, arguments.size());
  return arguments[position];
}

bool is_untraced(const Tensor& x) { return x.state()->level == 0; }

/// The host has a part in each branch, so a GPU could not get on with one alone.
bool is_ready_for_a_gpu(const Tensor& x) {
  const lazy::State& state = *x.state();
  if (state.level != 0 || lazy::Scope::innermost() || !state.call || state.call->traits.branches)
    return false;
  if (state.pin) return lazy::holder_of(*state.pin) != nullptr;
  return state.settings && state.settings->places.size() == 1 &&
         lazy::holder_of(*state.settings->places[0]);
}

/// Whether a function around this one is being traced for open sizes.
bool has_open_sizes() { return lazy::Scope::guards() || lazy::Scope::building(); }

}  // namespace

Jitted::Jitted(JitOptions options) : options_(std::move(options)) {
  options_.options = [half = options_.compute, others = std::move(options_.options)](Options& all) {
    if (half) all.compute = half;
    if (others) others(all);
  };
  with_context("jit", [&] { lazy::changed_options(nullptr, options_.options); });
}

Jitted::Tagged Jitted::call(const TaggingFunction& function, const Tensors& arguments) {
  const std::shared_ptr<const Variant> variant = variant_for(function, arguments);
  const lazy::Traced& traced = variant->traced;
  Tensors operands = lazy::joined(with_wide_floats(arguments), traced.hidden_operands());
  // Inside another transform the arguments have no buffers, and its own call decides.
  if ((!options_.donate.empty() || !options_.symbolic.empty()) &&
      std::ranges::all_of(operands, is_untraced)) {
    Tensors marked;
    for (const int position : options_.donate) marked.push_back(argument(arguments, position));
    for (const auto& entry : options_.symbolic) marked.push_back(argument(arguments, entry.first));
    lazy::evaluate(marked, lazy::Waiting::on_the_cpu);
    for (const auto& [position, axes] : options_.symbolic) {
      const Tensor& x = arguments[position];
      for (const int64_t axis : axes)
        x.state()->symbolic_axes |= uint64_t{1} << axis_of("jit", x, axis);
    }
    // A refused call must take nothing.
    lazy::record_here(traced.recipe, operands, traced.integers, &traced.provenance);
    for (const int position : options_.donate) {
      if (std::ranges::count(operands, operands[position].state(), &Tensor::state) == 1)
        operands[position] = lazy::take_over(operands[position]);
    }
  }
  Tensors results =
      lazy::record(traced.recipe, std::move(operands), traced.integers, &traced.provenance);
  if (!results.empty() && is_ready_for_a_gpu(lazy::part_of(results[0])))
    lazy::evaluate(results, lazy::Waiting::on_the_cpu);
  return {std::move(results), variant->tag};
}

std::vector<Jitted::OpenAxis> Jitted::open_axes(const Tensors& arguments) const {
  std::vector<OpenAxis> open;
  if (has_open_sizes()) return open;
  for (const auto& [position, axes] : options_.symbolic) {
    const Tensor& x = argument(arguments, position);
    for (const int64_t given : axes) {
      const int64_t axis = axis_of("jit", x, given);
      if (x.shape()[axis] >= lazy::smallest_symbol)
        open.push_back({position, axis, fmt::format("input{}_axis{}", position, axis)});
    }
  }
  return open;
}

std::shared_ptr<const Jitted::Variant> Jitted::variant_for(const TaggingFunction& function,
                                                           const Tensors& arguments) {
  const std::vector<OpenAxis> open = open_axes(arguments);
  lazy::Guards guards;
  Extents signature = {reinterpret_cast<int64_t>(lazy::current_settings()),
                       static_cast<int64_t>(get_default_dtype())};
  Extents starts;
  for (const Tensor& x : arguments) {
    signature.insert(signature.end(),
                     {static_cast<int64_t>(x.dtype()), reinterpret_cast<int64_t>(x.state()->pin),
                      is_weak(x) ? -1 : x.ndim()});
    if (!open.empty()) starts.push_back(std::ssize(signature));
    for (const Size& size : x.shape()) signature.push_back(size.is_constant() ? size.value() : -2);
  }
  for (const auto& [position, axis, name] : open) {
    guards.sample[name] = arguments[position].shape()[axis];
    signature[starts[position] + axis] = -1;
  }
  {
    const auto holds = [&](const Size& zero) { return zero.evaluate(guards.sample) == 0; };
    const std::scoped_lock lock(mutex_);
    for (auto [known, end] = known_.equal_range(signature); known != end; ++known) {
      const Variant& variant = *known->second;
      if (std::ranges::all_of(variant.guards, holds) &&
          (!variant.order || variant.order == lazy::derivative_order()))
        return known->second;
    }
  }
  auto variant = std::make_shared<const Variant>(trace(function, arguments, open, guards));
  // The placeholders and sizes of a function around this call mean nothing to the next one.
  const Tensors& captured = variant->traced.captured;
  if (has_open_sizes() || !std::ranges::all_of(captured, is_untraced)) return variant;
  eval(captured);  // or the first call would have a plan of its own
  constexpr std::size_t most_variants = 256;
  decltype(known_) dropped;
  const std::scoped_lock lock(mutex_);
  if (known_.size() >= most_variants) dropped.swap(known_);
  return known_.emplace(signature, variant)->second;
}

Jitted::Variant Jitted::trace(const TaggingFunction& function, const Tensors& arguments,
                              const std::vector<OpenAxis>& open, lazy::Guards guards) const {
  Tensors like = arguments;
  for (const auto& [position, axis, name] : open) {
    Integers shape = like[position].shape();
    shape[axis] = Size(Symbol{name, {lazy::smallest_symbol}});
    like[position] = lazy::placeholder(lazy::type_of(like[position].dtype(), shape), 0);
    like[position].state()->pin = arguments[position].state()->pin;
  }
  int64_t tag = 0;
  const auto untagged = [&](const Tensors& placeholders) {
    Tagged result = function(placeholders);
    tag = result.second;
    return std::move(result.first);
  };
  // The compute type is applied to the whole, so that what lies between products is stored once.
  Options all = lazy::changed_options(lazy::current_settings(), options_.options);
  const std::optional<DType> half = std::exchange(all.compute, std::nullopt);
  const OptionsScope scope(with_context("jit", [&] { return lazy::settings_for(all); }));
  const uint64_t questions = lazy::questions_about_order();
  lazy::Traced traced = trace_with_numbers(untagged, like, open.empty() ? nullptr : &guards);
  if (!open.empty()) bind_sizes(traced, open);
  if (half) traced.recipe = lazy::computing_in(*half, traced.recipe);
  const bool has_asked = questions != lazy::questions_about_order();
  return {std::move(traced), tag, std::move(guards.zeros),
          has_asked ? std::optional(lazy::derivative_order()) : std::nullopt};
}

/// Makes the recipe work out its open integers from the shapes of its operands.
void Jitted::bind_sizes(lazy::Traced& traced, const std::vector<OpenAxis>& open) {
  Shape formulas(traced.integers.size());
  for (std::size_t i = 0; i < formulas.size(); ++i) {
    if (!traced.integers[i].is_constant()) std::swap(formulas[i], traced.integers[i]);
  }
  const auto make = [&]() -> lazy::Recipe::Build {
    return [=, inner = traced.recipe](GraphBuilder& b, const Values& in, lazy::Sizes fixed) {
      const auto size_of = [&](const Symbol& symbol) {
        const auto found = std::ranges::find(open, symbol.name, &OpenAxis::name);
        require(found != open.end(), "the size '{}' belongs to another trace", symbol.name);
        return b.shape(in[found->argument])[found->axis];
      };
      Shape integers;
      for (std::size_t i = 0; i < fixed.size(); ++i)
        integers.push_back(formulas[i].substitute(size_of) + fixed[i]);
      return inner->build(b, in, integers);
    };
  };
  traced.recipe = lazy::find_recipe("function", Extents{static_cast<int64_t>(traced.recipe->id)},
                                    make, traced.recipe->weight, formulas);
}

Function jit(Function function, JitOptions options) {
  return [function = std::move(function),
          jitted = std::make_shared<Jitted>(std::move(options))](const Tensors& arguments) {
    const auto tagging = [&](const Tensors& given) { return Jitted::Tagged(function(given), 0); };
    return jitted->call(tagging, arguments).first;
  };
}

}  // namespace turnout
