#include "ir/control.h"

#include "lazy/function.h"
#include "lazy/questions.h"
#include "lazy/settings.h"
#include "turnout/operations.h"

namespace turnout {
namespace {

using lazy::Recipe;
using lazy::Traced;

/// Where the operands of a traced function lie among those of the operation that holds it.
struct Callee {
  lazy::RecipePointer recipe;
  std::size_t arguments, first_hidden, keys, hidden;
  lazy::Sizes integers;  // while it is being built
  int position = 0;      // in its pair

  Callee(const Traced& traced, std::size_t arguments, std::size_t first_hidden)
      : recipe(traced.recipe),
        arguments(arguments),
        first_hidden(first_hidden),
        keys(traced.renewals.size()),
        hidden(keys + traced.captured.size()) {}

  /// With the number of a `pass`, each pass has keys of its own.
  Values call(GraphBuilder& b, const Values& in, std::optional<Value> pass = {}) const {
    Values operands =
        joined({std::span(in).first(arguments), std::span(in).subspan(first_hidden, hidden)});
    if (pass) {
      for (Value& key : std::span(operands).subspan(arguments, keys))
        key = lazy::derive_keys(b, key, *pass);
    }
    const lazy::Within within(position);
    return recipe->build(b, operands, integers);
  }
};

/// Records an operation on `arguments`, then the hidden operands of `first` and of `second`.
template <typename Build>
Tensors record_pair(std::string_view name, const Tensors& arguments, const Tensors& last,
                    const Traced& first, const Traced& second, Build build, Extents key = {}) {
  std::ranges::copy(first.signature(), std::back_inserter(key));
  std::ranges::copy(second.signature(), std::back_inserter(key));
  key.push_back(std::ssize(arguments));
  const Callee one(first, arguments.size(), arguments.size());
  const Callee other(second, arguments.size(), arguments.size() + one.hidden);
  const auto make = [&]() -> Recipe::Build {
    return [=, count = first.integers.size()](GraphBuilder& b, const Values& in,
                                              lazy::Sizes integers) {
      std::pair callees(one, other);
      callees.first.integers = integers.first(count);
      callees.second.integers = integers.subspan(count);
      callees.second.position = 1;
      return build(b, in, callees.first, callees.second);
    };
  };
  const Tensors own = lazy::joined(arguments, first.hidden_operands());
  Shape integers = first.integers;
  integers.insert(integers.end(), second.integers.begin(), second.integers.end());
  const lazy::Provenance provenance{
      lazy::origin_of_pair(first.provenance.origin, second.provenance.origin),
      lazy::strictest(first.provenance.settings, second.provenance.settings)};
  return lazy::record(
      lazy::find_recipe(name, key, make, first.recipe->weight + second.recipe->weight),
      lazy::joined(lazy::joined(own, second.hidden_operands()), last), std::move(integers),
      &provenance);
}

Tensor truth_of(std::string_view name, const Tensors& given) {
  require(given.size() == 1 ? given[0].size() == 1 : Truth(false),
          "{}: the condition must be one element", name);
  return reshape(astype(given[0], DType::boolean), {});
}

Tensors record_cond(const Tensor& truth, const Traced& first, const Traced& second,
                    const Tensors& operands) {
  return record_pair(
      "cond", operands, {truth}, first, second,
      [](GraphBuilder& b, const Values& in, const Callee& then, const Callee& otherwise) {
        return add_if(
            b, in.back(), {in.begin(), in.end() - 1},
            [&](GraphBuilder& inner, const Values& given) { return then.call(inner, given); },
            [&](GraphBuilder& inner, const Values& given) { return otherwise.call(inner, given); });
      });
}

/// With `has_begun`, the condition is known to hold before the first pass.
Tensors record_while(const Traced& condition, const Traced& body, const Tensors& state,
                     bool has_begun) {
  const auto build = [=](GraphBuilder& b, const Values& in, const Callee& test,
                         const Callee& step) {
    // Only keys need the number of the pass. It goes before the state.
    const int counters = test.keys + step.keys > 0 ? 1 : 0;
    const auto call = [&](const Callee& callee, GraphBuilder& inner, const Values& given) {
      return callee.call(inner, {given.begin() + counters, given.end()}, given[0]);
    };
    const Values last = add_while(
        b, joined({Values(counters, b.sizes({0}, {})), std::span(in).first(step.arguments)}),
        joined({std::span(in).subspan(step.arguments)}),
        [&](GraphBuilder& inner, const Values& given) {
          const Value holds = call(test, inner, given)[0];
          if (!has_begun || test.keys == 0) return Values{holds};
          return Values{inner.apply(Op::logical_or, {holds, inner.apply(Op::equal, given[0], 0)})};
        },
        [&](GraphBuilder& inner, const Values& given) {
          const Values next = call(step, inner, given);
          return counters == 0 ? next : joined({Values{inner.apply(Op::add, given[0], 1)}, next});
        });
    return Values(last.begin() + counters, last.end());
  };
  return record_pair("while_loop", state, {}, condition, body, build, {has_begun ? 1 : 0});
}

/// The state has one more tensor at its end: the number of passes, or whether the loop goes on.
Tensors bounded_loop(const Function& condition, const Function& body, const Tensors& state,
                     const Integer& most) {
  require(most >= 0, "while_loop: max_steps is negative: {}", most);
  const auto own = [](const Tensors& all) { return Tensors(all.begin(), all.end() - 1); };
  const auto holds = [&](const Tensors& given) { return truth_of("while_loop", condition(given)); };
  if (lazy::derivative_order() == 0) {
    return own(while_loop(
        [&](const Tensors& all) {
          return Tensors{logical_and(all.back() < most, holds(own(all)))};
        },
        [&](const Tensors& all) { return lazy::joined(body(own(all)), {all.back() + 1}); },
        lazy::joined(state, {zeros({}, DType::i64)})));
  }
  // Reverse mode needs a fixed count, so the passes after the last do nothing.
  const Function pass = [&](const Tensors& all) {
    const Tensors next = body(own(all));
    return lazy::joined(next, {holds(next)});
  };
  const auto step = [&](const Tensors& all, const Tensors&) {
    return Scanned{cond(all.back(), pass, [](const Tensors& same) { return same; }, all)};
  };
  return own(scan(step, lazy::joined(state, {holds(state)}), {}, {.length = most}).carry);
}

}  // namespace

Tensors cond(const Tensor& predicate, const Function& if_true, const Function& if_false,
             const Tensors& operands) {
  const Tensor truth = truth_of("cond", {predicate});
  const Traced first = lazy::trace(if_true, operands, {.transform = "cond"});
  const Traced second = lazy::trace(if_false, operands, {.transform = "cond"});
  if (first.outputs == 0 && second.outputs == 0) return {};
  return record_cond(truth, first, second, operands);
}

Tensors while_loop(const Function& condition, const Function& body, const Tensors& state,
                   const std::optional<Integer>& max_steps) {
  if (state.empty()) fail(ErrorCode::invalid_argument, "while_loop: there is no state");
  if (max_steps) return bounded_loop(condition, body, state, *max_steps);
  const Traced test = lazy::trace(
      [&](const Tensors& given) { return Tensors{truth_of("while_loop", condition(given))}; },
      state, {.hoists = true, .transform = "while_loop"});
  // What the body has hoisted must not run unless the body does, so a branch guards it.
  bool is_guarded = false;
  const Traced loop = lazy::trace(
      [&](const Tensors& given) {
        const Traced step = lazy::trace(body, given, {.hoists = true, .transform = "while_loop"});
        is_guarded = step.has_hoisted;
        return record_while(test, step, given, is_guarded);
      },
      state);
  if (!is_guarded) return loop.record(state);
  return record_cond(test.record(state)[0], loop,
                     lazy::trace([](const Tensors& given) { return given; }, state), state);
}

Scanned scan(const std::function<Scanned(const Tensors&, const Tensors&)>& step,
             const Tensors& carry, const Tensors& sequences, const ScanOptions& options) {
  require(std::ranges::count(sequences, 0, &Tensor::ndim) == 0,
          "scan: a sequence needs an axis to step along");
  require(!sequences.empty() || options.length, "scan: without a sequence it needs a length");
  const Integer length = options.length ? *options.length : sequences[0].shape()[0];
  require(length >= 0, "scan: the length is negative: {}", length);

  const std::ptrdiff_t carried = std::ssize(carry);
  const Tensors arguments = lazy::joined(carry, sequences);
  const Traced traced = lazy::trace(
      [&](const Tensors& given) {
        const Scanned next =
            step({given.begin(), given.begin() + carried}, {given.begin() + carried, given.end()});
        require(next.carry.size() == carry.size(),
                "scan: the carry has {} tensors, but the step gives {}", carried,
                next.carry.size());
        return lazy::joined(next.carry, next.outputs);
      },
      arguments,
      {.first_row = carry.size(), .hoists = is_certain(length > 0), .transform = "scan"});
  if (traced.outputs == 0) return {};

  const auto make = [&]() -> Recipe::Build {
    return [=, callee = Callee(traced, arguments.size(), arguments.size()),
            reverse = options.reverse](GraphBuilder& b, const Values& in, lazy::Sizes integers) {
      const auto hidden = in.begin() + static_cast<std::ptrdiff_t>(callee.arguments);
      ForLoop loop{b.shape(in.back())[0],
                   {in.begin(), in.begin() + carried},
                   {in.begin() + carried, hidden},
                   {hidden, in.end() - 1},
                   reverse};
      const auto keys = loop.fixed.begin() + static_cast<std::ptrdiff_t>(callee.keys);
      for (auto key = loop.fixed.begin(); key != keys; ++key)
        loop.sequences.push_back(lazy::derive_keys(b, *key, b.iota(loop.count)));
      loop.fixed.erase(loop.fixed.begin(), keys);
      return add_for(b, loop, callee.recipe->with(integers));
    };
  };
  Extents key = traced.signature();
  key.insert(key.end(), {carried, std::ssize(sequences), options.reverse ? 1 : 0});
  const Tensors all = lazy::record(
      lazy::find_recipe("scan", key, make, traced.recipe->weight),
      lazy::joined(lazy::joined(arguments, traced.hidden_operands()), {lazy::size_operand(length)}),
      traced.integers, &traced.provenance);
  return {{all.begin(), all.begin() + carried}, {all.begin() + carried, all.end()}};
}

}  // namespace turnout
