// Functions that say how they are differentiated. Each records its outputs as usual, and passes the
// floats among them through a `derivative` node, which holds the rule.
#include "ir/rewrite.h"
#include "lazy/function.h"
#include "lazy/questions.h"
#include "ops/elementwise/promotion.h"

namespace turnout {
namespace {

using lazy::joined;
using lazy::Traced;
using op::Gives;

bool has_derivative(const Tensor& x) { return is_inexact(x.dtype()); }

Tensors those_of(Tensors all, bool (*is_kept)(const Tensor&)) {
  std::erase_if(all, std::not_fn(is_kept));
  return all;
}

Tensors floats_of(const Tensors& all) { return those_of(all, has_derivative); }

Tensors part_of(const Tensors& all, std::size_t first, std::size_t count = std::dynamic_extent) {
  const std::span part = std::span(all).subspan(first, count);
  return {part.begin(), part.end()};
}

/// `all` with `floats` in the places of its own.
Tensors with_floats(Tensors all, const Tensors& floats) {
  auto next = floats.begin();
  for (Tensor& x : all) x = has_derivative(x) ? *next++ : x;
  return all;
}

Tensors zeros_for(Tensors all) {
  for (Tensor& x : all) x = zeros(x.shape(), x.dtype());
  return all;
}

/// Of what a rule has given for each of `like`, that for the floats.
Tensors changes_of(std::string_view what, const Tensors& given, const Tensors& like) {
  require(given.size() == like.size(), "{}: expected {}, found {}", what, like.size(),
          given.size());
  Tensors changes;
  for (std::size_t i = 0; i < like.size(); ++i) {
    if (!has_derivative(like[i])) continue;
    require(given[i].shape() == like[i].shape(),
            "{}: expected the shape {} for tensor {}, found {}", what, like[i].shape(), i,
            given[i].shape());
    changes.push_back(astype(given[i], like[i].dtype()));
  }
  return changes;
}

struct Rule {
  Gives gives;
  const Traced& traced;  // takes `saved`, the tangents or cotangents, and `hidden`
  Tensors saved, hidden;
  std::size_t skipped = 0;  // outputs of the trace, before those of the rule
};

/// `closure` is what the function reads beside its `arguments`.
Tensors with_rule(std::string_view name, const Tensors& outputs, const Tensors& arguments,
                  const Tensors& closure, const Rule& rule) {
  const Tensors results = floats_of(outputs);
  if (results.empty()) return outputs;
  const Tensors varied = floats_of(arguments);
  const op::Derivative counts{nullptr, rule.gives, std::ssize(results), std::ssize(varied),
                              std::ssize(rule.saved) + std::ssize(rule.hidden)};
  const auto make = [&]() -> lazy::Recipe::Build {
    return [counts, inner = rule.traced.recipe, own = rule.saved.size(), skipped = rule.skipped](
               GraphBuilder& b, const Values& in, lazy::Sizes integers) {
      std::span from = std::span(in).subspan(counts.results, counts.arguments);
      std::span to = std::span(in).first(counts.results);
      if (counts.gives == Gives::cotangents) std::swap(from, to);
      const auto build = [&](GraphBuilder& g, const Values& given) {
        const std::span saved = std::span(given).first(counts.saved);
        const Values all =
            inner->build(g,
                         turnout::joined({saved.first(own), std::span(given).subspan(counts.saved),
                                          saved.subspan(own)}),
                         integers);
        Values floats;
        for (const Value x : std::span(all).subspan(skipped)) {
          if (is_inexact(g.dtype(x)))
            floats.push_back(conform(g, x, b.graph().type(to[floats.size()]), "a derivative"));
        }
        return floats;
      };
      op::Derivative attributes = counts;
      attributes.rule = make_subgraph(
          types_of(b.graph(), turnout::joined({std::span(in).last(counts.saved), from})), build);
      return add_node(b.graph(), {Op::derivative, in, std::move(attributes), {}, b.name()});
    };
  };
  Extents key = rule.traced.signature();
  key.insert(key.end(),
             {counts.results, counts.arguments, counts.saved, static_cast<int64_t>(rule.skipped)});
  const Tensors traced = those_of(closure, [](const Tensor& x) { return x.state()->level != 0; });
  return with_floats(outputs, lazy::record(lazy::find_recipe(name, key, make),
                                           joined(joined(joined(results, varied), traced),
                                                  joined(rule.saved, rule.hidden)),
                                           rule.traced.integers, &rule.traced.provenance));
}

Tensors record_with(const Traced& traced, const Tensors& operands) {
  return lazy::record(traced.recipe, operands, traced.integers, &traced.provenance);
}

}  // namespace

Tensor stop_gradient(const Tensor& x) { return is_weak(x) || !has_derivative(x) ? x : frozen(x); }

Function checkpoint(Function function) {
  return [function = std::move(function)](const Tensors& arguments) {
    if (lazy::derivative_order() == 0) return function(arguments);
    const Traced traced = lazy::trace(function, arguments, {.transform = "checkpoint"});
    const Tensors hidden = traced.hidden_operands();
    return with_rule("checkpoint", record_with(traced, joined(arguments, hidden)), {}, {},
                     {Gives::results, traced, arguments, hidden});
  };
}

Function custom_jvp(Function function, TangentRule rule) {
  return [function = std::move(function), rule = std::move(rule)](const Tensors& arguments) {
    if (lazy::derivative_order() == 0) return function(arguments);
    const lazy::Differentiating within(-1);
    const Tensors inputs = joined(arguments, zeros_for(floats_of(arguments)));
    std::size_t count = 0;
    const auto both = [&](const Tensors& given) {
      const Tensors own = part_of(given, 0, arguments.size());
      const auto [outputs, tangents] =
          rule(own, with_floats(zeros_for(own), part_of(given, own.size())));
      count = outputs.size();
      return joined(outputs,
                    changes_of("custom_jvp: the tangents of the outputs", tangents, outputs));
    };
    const Traced traced = lazy::trace(both, inputs, {.transform = "custom_jvp"});
    const Tensors hidden = traced.hidden_operands();
    return with_rule("custom_jvp", part_of(record_with(traced, joined(inputs, hidden)), 0, count),
                     arguments, traced.captured,
                     {Gives::tangents, traced, arguments, hidden, count});
  };
}

Function custom_vjp(Function function, ForwardRule forward, BackwardRule backward) {
  return [function = std::move(function), forward = std::move(forward),
          backward = std::move(backward)](const Tensors& arguments) {
    if (lazy::derivative_order() == 0) return function(arguments);
    const lazy::Differentiating within(-1);
    std::size_t count = 0;
    const auto first_half = [&](const Tensors& given) {
      const Saved saved = forward(given);
      count = saved.outputs.size();
      return joined(saved.outputs, saved.residuals);
    };
    const Traced first = lazy::trace(first_half, arguments, {.transform = "custom_vjp"});
    const Tensors all = first.record(arguments);
    const Tensors outputs = part_of(all, 0, count);
    const Tensors residuals = part_of(all, count);
    const auto second_half = [&](const Tensors& given) {
      const Tensors cotangents = with_floats(zeros_for(outputs), part_of(given, residuals.size()));
      return changes_of("custom_vjp: the cotangents of the arguments",
                        backward(part_of(given, 0, residuals.size()), cotangents), arguments);
    };
    const Traced second = lazy::trace(second_half, joined(residuals, floats_of(outputs)),
                                      {.transform = "custom_vjp"});
    return with_rule("custom_vjp", outputs, arguments, first.captured,
                     {Gives::cotangents, second, residuals, second.hidden_operands()});
  };
}

}  // namespace turnout
